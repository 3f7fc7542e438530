// The timeline's data: one value for each frame in each band, kept up to date by polling.
import { getChoicesQuery } from "../choices.js";
import { sendRequest } from "../connection.js";
import { preferences, setPreferences } from "./preferences.js";
import { study } from "./study.js";

const BAND_COLORS = { color: "#b9805f", redness: "#ff6b61", change: "#9fb3c8", masked_area: "#4db8ff" };
const USER_BAND_COLOR = "#c9a2ff";

/** By key. Each has the fields of the server's `Band`, `values` (NaN is unknown), `low` and `high`. */
export const bands = new Map();
/** Dispatches "change" when values arrive, and when the selected or the hidden bands change. */
export const bandEvents = new EventTarget();

const notifyChange = () => bandEvents.dispatchEvent(new Event("change"));

export const listBands = () => [...bands.values()].filter((band) => band.kind !== "hidden");
export const listScoreBands = () => listBands().filter((band) => band.kind === "score");
export const isBandVisible = (band) => !preferences.hiddenBandKeys.includes(band.key);
/** Returns the band that the peak keys and the grid use. */
export const getSelectedBand = () => bands.get(preferences.bandKey) ?? bands.get("redness");
export const getBandColor = (band) => BAND_COLORS[band.key] ?? USER_BAND_COLOR;

export function selectBand(bandKey) {
  setPreferences({ bandKey });
  notifyChange();
}

export function setBandVisible(band, isVisible) {
  const otherKeys = preferences.hiddenBandKeys.filter((key) => key !== band.key);
  setPreferences({ hiddenBandKeys: isVisible ? otherKeys : [...otherKeys, band.key] });
  notifyChange();
}

/** Returns the time of frame `index`: from the capture rate, its timestamp, or the first pass. */
export function getSeconds(index, timestampSeconds = null) {
  if (study.frame_rate) return index / study.frame_rate;
  return timestampSeconds ?? bands.get("seconds")?.values[index];
}

/** Fetches the bands that have changed. Resolves to false if the server now has another study. */
export async function refreshBands() {
  const query = getChoicesQuery();
  const response = await sendRequest(`bands?${query}`);
  const listing = await response.json();
  if (listing.study !== study.revision) return false;
  const updatedBands = await Promise.all(listing.bands.map((description) => {
    const known = bands.get(description.key);
    const isCurrent = known && Object.entries(description).every(([name, value]) => String(known[name]) === String(value));
    return isCurrent ? known : loadBand(description, query);
  }));
  if (updatedBands.length === bands.size && updatedBands.every((band) => bands.get(band.key) === band)) return true;
  bands.clear();
  for (const band of updatedBands) bands.set(band.key, band);
  notifyChange();
  return true;
}

/** Makes the next refresh fetch every band, since a restarted command counts revisions anew. */
export function invalidateBands() {
  for (const band of bands.values()) band.revision = null;
}

async function loadBand(description, query) {
  const response = await sendRequest(`bands/${description.key}?${query}`);
  const values = new Float32Array(await response.arrayBuffer());
  let low = Infinity;
  let high = -Infinity;
  for (let index = 0; index < values.length; index += 1) {
    if (values[index] < low) low = values[index];
    if (values[index] > high) high = values[index];
  }
  if (description.limits) [low, high] = description.limits;
  return { ...description, values, low, high };
}
