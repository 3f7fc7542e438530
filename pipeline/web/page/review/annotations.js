// Arrows and circles on the frame, which are stored in its bookmark.
import { imageView } from "../controls.js";
import { $, clamp } from "../dom.js";
import { registerShortcut } from "../shortcuts.js";
import { showError, showToast } from "../toasts.js";
import { bookmarkEvents, editBookmark, getBookmark } from "./bookmark-store.js";
import { getTargetIndex, holdFrame, jumpToFrame, playerEvents } from "./player.js";
import { study } from "./study.js";

const KINDS = ["arrow", "circle"];
const HINTS = { arrow: "Drag towards the finding.", circle: "Drag outwards from the finding's centre." };
// In CSS pixels.
const HEAD_LENGTH = 16;
const HEAD_HALF_WIDTH = 9;
const MIN_DRAG_LENGTH = 6;
const STROKES = [["#000", 5], ["#5dff9b", 2.5]];
const svg = $("shapes");
const [cropLeft, cropTop, cropWidth, cropHeight] = study.crop;
let tool = null;
let drag = null; // The frame and the shape that are being drawn.

/** Returns SVG path data for the shapes of the frame on screen, in an image of `width` by `height`. */
function formatShapes({ width, height }, headScale = 1) {
  const index = imageView.frame?.index;
  const shapes = [...getBookmark(index)?.shapes ?? [], ...drag && drag.index === index ? [drag.shape] : []];
  const toPixels = ([x, y]) => [(x - cropLeft) / cropWidth * width, (y - cropTop) / cropHeight * height];
  return shapes.map(({ kind, start, end }) => {
    const [startX, startY] = toPixels(start);
    const [endX, endY] = toPixels(end);
    const length = Math.hypot(endX - startX, endY - startY) || 1;
    if (kind === "circle") return `M${startX - length} ${startY}a${length} ${length} 0 0 0 ${2 * length} 0a${length} ${length} 0 0 0 ${-2 * length} 0`;
    const [unitX, unitY] = [(endX - startX) / length * headScale, (endY - startY) / length * headScale];
    const formatBarb = (side) => `${endX - HEAD_LENGTH * unitX - side * unitY} ${endY - HEAD_LENGTH * unitY + side * unitX}`;
    return `M${startX} ${startY}L${endX} ${endY}M${formatBarb(HEAD_HALF_WIDTH)}L${endX} ${endY}L${formatBarb(-HEAD_HALF_WIDTH)}`;
  }).join("");
}

function showShapes() {
  const pathData = imageView.frame ? formatShapes(imageView.getImageRect()) : "";
  for (const path of svg.children) {
    if (path.getAttribute("d") !== pathData) path.setAttribute("d", pathData);
  }
}

function paintSnapshot(context, rect) {
  const scale = rect.height / imageView.getImageRect().height;
  const path = new Path2D(formatShapes(rect, scale));
  context.save();
  context.translate(rect.x, rect.y);
  context.lineCap = "round";
  context.lineJoin = "round";
  for (const [color, width] of STROKES) {
    context.strokeStyle = color;
    context.lineWidth = width * scale;
    context.stroke(path);
  }
  context.restore();
}

function setTool(kind) {
  tool = kind;
  drag = null;
  for (const otherKind of KINDS) $(`tool-${otherKind}`).ariaPressed = otherKind === kind;
  svg.classList.toggle("drawing", Boolean(kind));
  showShapes();
}

function toggleTool(kind) {
  if (tool === kind) return setTool(null);
  if ($("cover").hidden) holdFrame();
  else jumpToFrame(getTargetIndex(), "single");
  setTool(kind);
  showToast(HINTS[kind]);
}

/** Returns the pointer's position as fractions of the uncropped frame. */
function getPoint({ clientX, clientY }) {
  const { left, top, width, height } = svg.getBoundingClientRect();
  const point = [cropLeft + cropWidth * (clientX - left) / width, cropTop + cropHeight * (clientY - top) / height];
  return point.map((fraction) => Number(clamp(fraction, 0, 1).toFixed(4)));
}

svg.onpointerdown = (event) => {
  if (!tool || !imageView.frame || event.button) return;
  event.stopPropagation();
  svg.setPointerCapture(event.pointerId);
  drag = { index: imageView.frame.index, startEvent: event, shape: { kind: tool, start: getPoint(event), end: getPoint(event) } };
};
svg.onpointermove = (event) => {
  if (!drag) return;
  drag.shape.end = getPoint(event);
  showShapes();
};
svg.onpointerup = (event) => {
  if (!drag) return;
  const { index, shape, startEvent } = drag;
  const isClick = Math.hypot(event.clientX - startEvent.clientX, event.clientY - startEvent.clientY) < MIN_DRAG_LENGTH;
  setTool(isClick ? tool : null);
  if (isClick) showToast(HINTS[tool]);
  else if (getBookmark(index)?.shapes.length >= study.max_shape_count) showError(`A frame can have at most ${study.max_shape_count} marks.`);
  else editBookmark(index, { add_shapes: [shape] });
};
svg.onpointercancel = () => setTool(tool);

STROKES.forEach(([color, width], position) => {
  svg.children[position].setAttribute("stroke", color);
  svg.children[position].setAttribute("stroke-width", width);
});
for (const kind of KINDS) {
  $(`tool-${kind}`).onclick = () => toggleTool(kind);
  registerShortcut({ keys: [kind[0]], description: `Draw ${kind === "arrow" ? "an" : "a"} ${kind}`, handler: () => toggleTool(kind) });
}
addEventListener("keydown", (event) => event.key === "Escape" && setTool(null));
imageView.addEventListener("draw", showShapes);
imageView.snapshotPainters.push(paintSnapshot);
bookmarkEvents.addEventListener("change", showShapes);
playerEvents.addEventListener("request", () => tool && setTool(null));
