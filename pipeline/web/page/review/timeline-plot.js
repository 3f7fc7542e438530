// Drawing the timeline's bands and its axis.
import { getBandColor, getSeconds, getSelectedBand } from "./bands.js";
import { listBookmarks } from "./bookmark-store.js";
import { formatTime } from "./format.js";
import { listPeaks } from "./ranking.js";
import { study } from "./study.js";
import { findHighest, getColumnRange, toFraction, view } from "./timeline-view.js";

const UNREADABLE_COLOR = "#8793a0";
const MIN_TICK_SPACING = 135; // In CSS pixels.
const WIDE_BAR_FRACTION = 0.75;
const PEAK_MARK_HEIGHT = 2;

/** Draws each pixel column's highest value, so that a single frame shows at any zoom. */
export function drawBand(canvas, band) {
  const { width, height } = canvas;
  const context = canvas.getContext("2d");
  context.clearRect(0, 0, width, height);
  context.fillStyle = getBandColor(band);
  const markHeight = Math.round(PEAK_MARK_HEIGHT * devicePixelRatio);
  for (let column = 0; column < width; column += 1) {
    const [first, end] = getColumnRange(column, width);
    if (band.kind === "color") {
      const color = getMeanColor(band.values, first, end);
      if (!color) continue;
      context.fillStyle = color;
      context.fillRect(column, 0, 1, height);
      continue;
    }
    const fraction = (band.values[findHighest(band.values, first, end)] - band.low) / (band.high - band.low || 1);
    if (Number.isNaN(fraction)) continue;
    const barHeight = Math.max(1, fraction * (height - markHeight - 1));
    context.globalAlpha = 0.4 + 0.6 * fraction;
    // A bar that is one pixel wide would be easy to overlook, so the highest ones are wider.
    const margin = fraction > WIDE_BAR_FRACTION ? 1 : 0;
    context.fillRect(column - margin, height - barHeight, 1 + 2 * margin, barHeight);
  }
  context.globalAlpha = 1;
  if (band !== getSelectedBand() || band.progress < 1) return;
  context.fillStyle = "#fff";
  for (const index of listPeaks(band)) context.fillRect(Math.round(toFraction(index + 0.5) * width) - markHeight / 2, 0, markHeight, markHeight);
}

/** Returns the CSS color of the packed RGB `values` from `first` to before `end`, or null if none is known. */
function getMeanColor(values, first, end) {
  const sums = [0, 0, 0];
  let count = 0;
  for (let index = first; index < end; index += 1) {
    const value = values[index];
    if (value < 0) return UNREADABLE_COLOR;
    if (Number.isNaN(value)) continue;
    sums[0] += value >> 16;
    sums[1] += value >> 8 & 255;
    sums[2] += value & 255;
    count += 1;
  }
  return count ? `rgb(${sums.map((sum) => Math.round(sum / count))})` : null;
}

/** Draws ticks with frame numbers and times, and a marker for each bookmark. */
export function drawAxis(canvas) {
  const context = canvas.getContext("2d");
  const style = getComputedStyle(canvas);
  const width = canvas.width / devicePixelRatio;
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = `10.5px ${style.fontFamily}`;
  context.fillStyle = style.getPropertyValue("--faint");
  const minInterval = Math.max(1, view.span * MIN_TICK_SPACING / width);
  const magnitude = 10 ** Math.floor(Math.log10(minInterval));
  const interval = [1, 2, 5, 10].map((factor) => factor * magnitude).find((length) => length >= minInterval);
  const end = Math.min(study.count, view.start + view.span);
  for (let index = Math.ceil(view.start / interval) * interval; index < end; index += interval) {
    const x = Math.floor(toFraction(index + 0.5) * width);
    const seconds = getSeconds(index);
    const decimalCount = Math.abs(getSeconds(index + interval) - seconds) < 1 ? 1 : 0;
    const label = Number.isFinite(seconds) ? `${index} · ${formatTime(seconds, decimalCount)}` : String(index);
    context.fillRect(x, 0, 1, 14);
    if (x + 4 + context.measureText(label).width < width) context.fillText(label, x + 4, 16);
  }
  for (const { frame, landmark } of listBookmarks()) {
    const x = toFraction(frame + 0.5) * width;
    context.fillStyle = style.getPropertyValue(landmark ? "--good" : "--warn");
    context.fill(new Path2D(`M${x} 0l4.5 7h-9z`));
  }
}
