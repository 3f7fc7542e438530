// What survives a reload: the frame and the reading controls. Each tab has its own copy.
import { readStorage, writeStorage } from "./storage.js";
import { study } from "./study.js";

const KEY = `preferences:${study.id}`;
const DEFAULTS = {
  index: 0, layout: "single", rate: 10, skipsSimilar: false, hasFilmstrip: true, bandKey: "redness", hiddenBandKeys: [],
};

export const preferences = { ...DEFAULTS, ...(readStorage("sessionStorage", KEY) ?? readStorage("localStorage", KEY)) };

export function setPreferences(changes) {
  Object.assign(preferences, changes);
  writeStorage("sessionStorage", KEY, preferences);
  writeStorage("localStorage", KEY, preferences);
}
