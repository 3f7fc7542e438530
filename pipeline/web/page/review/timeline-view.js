// The range of frames that the timeline shows.
import { clamp } from "../dom.js";
import { study } from "./study.js";

const MIN_SPAN = Math.min(16, study.count);

/** `start` and `span` are in frames, and need not be integers. It dispatches "change". */
export const view = Object.assign(new EventTarget(), { start: 0, span: study.count });

/** Converts a position in frames to a fraction of the timeline's width. */
export const toFraction = (position) => (position - view.start) / view.span;
const toPosition = (fraction) => view.start + fraction * view.span;

export function setView(start, span = view.span) {
  view.span = clamp(span, MIN_SPAN, study.count);
  view.start = clamp(start, 0, study.count - view.span);
  view.dispatchEvent(new Event("change"));
}

/** Zooms in by `factor`, keeping the frame at `anchorFraction` of the width in place. */
export function zoomView(factor, anchorFraction) {
  const span = clamp(view.span / factor, MIN_SPAN, study.count);
  setView(toPosition(anchorFraction) - anchorFraction * span, span);
}

/** Returns [first, end) of the frames in pixel column `column` of `columnCount`. It is never empty. */
export function getColumnRange(column, columnCount) {
  const first = Math.min(study.count - 1, Math.floor(toPosition(column / columnCount)));
  return [first, clamp(Math.floor(toPosition((column + 1) / columnCount) + 1e-6), first + 1, study.count)];
}

/** Returns the index of the highest known value from `first` to before `end`, or else `first`. */
export function findHighest(values, first, end) {
  let highest = first;
  for (let index = first + 1; index < end; index += 1) {
    if (values[index] > values[highest] || (Number.isNaN(values[highest]) && !Number.isNaN(values[index]))) highest = index;
  }
  return highest;
}
