// JSON in the browser's storage, which may be disabled or full.

/** Returns the value at `key` in `window[areaName]`, or null. */
export function readStorage(areaName, key) {
  try {
    return JSON.parse(window[areaName].getItem(key));
  } catch {
    return null;
  }
}

/** Stores `value`, or removes `key` if it is null. Returns whether that succeeded. */
export function writeStorage(areaName, key, value) {
  try {
    if (value === null) window[areaName].removeItem(key);
    else window[areaName].setItem(key, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

export function listStorageKeys(areaName) {
  try {
    return Object.keys(window[areaName]);
  } catch {
    return [];
  }
}
