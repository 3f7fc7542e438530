// A band's highest frames and its peaks.
import { clamp } from "../dom.js";

const MAX_PEAK_COUNT = 100;
const MAX_NEIGHBOR_DISTANCE = 20;
const peaksByBand = new WeakMap();

/** Returns the distance, in frames, within which two frames count as views of the same thing. */
export const getNeighborDistance = (frameCount) => clamp(Math.round(frameCount / 200), 2, MAX_NEIGHBOR_DISTANCE);

/** Returns the indices of the `count` highest `values`, highest first, more than `minDistance` apart. */
export function rankFrames(values, count, minDistance = 0) {
  // Each selected frame excludes few others, so lower values than this can never be selected.
  const sortedValues = values.filter((value) => !Number.isNaN(value)).sort();
  const cutoff = sortedValues[Math.max(0, sortedValues.length - count * (2 * minDistance + 1))];
  const candidates = [];
  values.forEach((value, index) => value >= cutoff && candidates.push(index));
  candidates.sort((first, second) => values[second] - values[first]);
  const isExcluded = new Uint8Array(values.length);
  const selected = [];
  for (const index of candidates) {
    if (selected.length === count) break;
    if (isExcluded[index]) continue;
    selected.push(index);
    isExcluded.fill(1, Math.max(0, index - minDistance), index + minDistance + 1);
  }
  return selected;
}

/** Returns the indices, in order, of the band's highest local maxima that are not under its mean. */
export function listPeaks(band) {
  if (!peaksByBand.has(band)) peaksByBand.set(band, findPeaks(band.values));
  return peaksByBand.get(band);
}

function findPeaks(values) {
  const knownValues = values.filter((value) => !Number.isNaN(value));
  const mean = Math.fround(knownValues.reduce((sum, value) => sum + value, 0) / knownValues.length);
  // A plateau's peak is its first frame. A comparison with an unknown neighbor is false.
  const isPeak = (value, index) => value >= mean && !(values[index - 1] >= value) && !(values[index + 1] > value);
  const peakValues = values.map((value, index) => isPeak(value, index) ? value : NaN);
  return rankFrames(peakValues, MAX_PEAK_COUNT, getNeighborDistance(values.length)).sort((first, second) => first - second);
}
