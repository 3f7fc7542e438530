// The order in which frames are read, with or without the similar ones.
import { bands } from "./bands.js";
import { hasBookmark } from "./bookmark-store.js";
import { preferences } from "./preferences.js";
import { lastIndex } from "./study.js";

/** Returns up to `count` indices after `index` if `direction` is 1, or before it if -1, nearest first. */
export function listAdjacentFrames(index, direction, count) {
  // A frame that the first pass has not reached is NaN, and so is never skipped.
  const similarFlags = preferences.skipsSimilar ? bands.get("similar")?.values : null;
  const indices = [];
  for (let next = index + direction; next >= 0 && next <= lastIndex && indices.length < count; next += direction) {
    const isSkipped = similarFlags?.[next] === 1 && next !== lastIndex && !hasBookmark(next);
    if (!isSkipped) indices.push(next);
  }
  return indices;
}
