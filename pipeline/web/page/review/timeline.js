// The timeline: a row for each band, an axis, the playhead, and seeking and zooming.
import { $, bindDrag, clamp, createElement, observeCanvasSize, setText } from "../dom.js";
import { registerShortcut } from "../shortcuts.js";
import { bandEvents, bands, getBandColor, getSelectedBand, isBandVisible, listBands, selectBand } from "./bands.js";
import { bookmarkEvents } from "./bookmark-store.js";
import { formatValue } from "./format.js";
import { getCurrentIndex, jumpToFrame, player, playerEvents } from "./player.js";
import { study } from "./study.js";
import { drawAxis, drawBand } from "./timeline-plot.js";
import { hideTooltip, showTooltip } from "./timeline-tooltip.js";
import { findHighest, getColumnRange, setView, toFraction, view, zoomView } from "./timeline-view.js";

const ZOOM_STEP = 3;
const SNAP_RADIUS = 2; // In CSS pixels.
const axis = $("axis");
const rowsByKey = new Map();

function createRow(key) {
  const name = createElement("span");
  const scale = createElement("small");
  const label = createElement("button", { className: "band-label", onclick: () => selectBand(key) }, name, scale);
  const canvas = createElement("canvas");
  const row = { name, scale, label, canvas, element: createElement("div", { className: "band" }, label, canvas) };
  row.element.dataset.key = key;
  observeCanvasSize(canvas, () => bands.has(key) && drawBand(canvas, bands.get(key)));
  bindPointer(canvas, key);
  return row;
}

function showBands() {
  const visibleBands = listBands().filter(isBandVisible);
  const selectedBand = getSelectedBand();
  for (const band of visibleBands) {
    if (!rowsByKey.has(band.key)) rowsByKey.set(band.key, createRow(band.key));
    const row = rowsByKey.get(band.key);
    const isScore = band.kind === "score";
    const range = `${formatValue(band, band.low, 2)}–${formatValue(band, band.high, 2)}`;
    row.name.textContent = band.label;
    row.scale.textContent = isScore && band.low <= band.high ? range : "";
    row.label.title = isScore ? `${band.description} Click to use it for peaks and the grid.` : band.description;
    row.label.disabled = !isScore;
    row.label.ariaPressed = band === selectedBand;
    row.label.style.setProperty("--band", getBandColor(band));
    row.element.dataset.progress = band.progress;
    if (row.drawnBand !== band || row.selectedKey !== selectedBand.key) drawBand(row.canvas, band);
    row.drawnBand = band;
    row.selectedKey = selectedBand.key;
  }
  const elements = visibleBands.map(({ key }) => rowsByKey.get(key).element);
  const { children } = $("bands");
  if (elements.length !== children.length || elements.some((element, position) => element !== children[position])) {
    $("bands").replaceChildren(...elements);
  }
  showProgress();
  drawAxis(axis);
}

function showProgress() {
  const pendingBand = listBands().find((band) => band.progress < 1);
  $("analysis").hidden = !pendingBand;
  if (!pendingBand) return;
  const subject = pendingBand.key === "color" ? "Analysing" : pendingBand.label;
  setText("analysis-text", `${subject} ${Math.floor(100 * pendingBand.progress)}%`);
  $("analysis-progress").value = pendingBand.progress;
}

function showView() {
  for (const band of listBands().filter(isBandVisible)) drawBand(rowsByKey.get(band.key).canvas, band);
  drawAxis(axis);
  const isZoomed = view.span < study.count;
  $("scrollbar").classList.toggle("active", isZoomed);
  $("scrollbar-thumb").style.left = `${100 * view.start / study.count}%`;
  $("scrollbar-thumb").style.width = `${100 * view.span / study.count}%`;
  $("timeline-out").disabled = !isZoomed;
  $("timeline").dataset.span = Math.round(view.span);
  showPlayhead();
}

function showPlayhead() {
  const start = toFraction(getCurrentIndex() + 0.5);
  $("playhead").hidden = start < 0 || start > 1;
  $("playhead").style.left = `${100 * start}%`;
  $("playhead").style.width = `${100 * (Math.min(1, toFraction(player.page.at(-1) + 0.5)) - start)}%`;
}

function followPlayhead() {
  const position = getCurrentIndex() + 0.5;
  if (toFraction(position) < 0 || toFraction(position) > 1) setView(position - view.span / 2);
  else showPlayhead();
}

function zoomAtPlayhead(factor) {
  followPlayhead();
  zoomView(factor, toFraction(getCurrentIndex() + 0.5));
}

/** Returns the frame under the pointer. On a band of scores, it is the highest within a few pixels. */
function getPointedIndex(event, bandKey) {
  const { left, width } = axis.getBoundingClientRect();
  const column = clamp(event.clientX - left, 0, width - 1);
  const band = bands.get(bandKey);
  if (band?.kind !== "score" || view.span * SNAP_RADIUS < width) return getColumnRange(column, width)[0];
  const [first] = getColumnRange(Math.max(0, column - SNAP_RADIUS), width);
  const [, end] = getColumnRange(column + SNAP_RADIUS, width);
  return findHighest(band.values, first, end);
}

function bindPointer(canvas, bandKey) {
  let soughtIndex;
  const seekToPointer = (event) => {
    const index = getPointedIndex(event, bandKey);
    if (event.type === "pointerdown" || index !== soughtIndex) jumpToFrame(index);
    soughtIndex = index;
  };
  bindDrag(canvas, seekToPointer);
  canvas.addEventListener("pointerdown", seekToPointer);
  canvas.addEventListener("pointermove", (event) => showTooltip(getPointedIndex(event, bandKey), event.clientX));
  canvas.addEventListener("pointerleave", hideTooltip);
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    const { left, width } = axis.getBoundingClientRect();
    const isPan = event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (isPan) setView(view.start + (event.deltaX || event.deltaY) * view.span / width);
    else zoomView(Math.exp(-clamp(event.deltaY, -120, 120) / 250), (event.clientX - left) / width);
    showTooltip(getPointedIndex(event, bandKey), event.clientX);
  }, { passive: false });
}

function scrollToPointer(event) {
  const { left, width } = $("scrollbar").getBoundingClientRect();
  setView((event.clientX - left) / width * study.count - view.span / 2);
}

observeCanvasSize(axis, () => drawAxis(axis));
bindPointer(axis, null);
bindDrag($("scrollbar"), scrollToPointer);
$("scrollbar").addEventListener("pointerdown", scrollToPointer);
$("timeline-in").onclick = () => zoomAtPlayhead(ZOOM_STEP);
$("timeline-out").onclick = () => zoomAtPlayhead(1 / ZOOM_STEP);
view.addEventListener("change", showView);
bandEvents.addEventListener("change", showBands);
bookmarkEvents.addEventListener("change", () => drawAxis(axis));
playerEvents.addEventListener("move", followPlayhead);
registerShortcut({
  keys: ["z", "x"],
  description: "Zoom the timeline in or out",
  handler: (event) => zoomAtPlayhead(event.key.toLowerCase() === "z" ? ZOOM_STEP : 1 / ZOOM_STEP),
});
showView();
