// The picture and the controls that the live page and the review page share.
import { bindChoiceControls } from "./choice-controls.js";
import { choices } from "./choices.js";
import { $, setText } from "./dom.js";
import { ImageView } from "./image-view.js";
import { isPanelOpen, setPanelOpen } from "./panel.js";
import { registerShortcut } from "./shortcuts.js";
import { showStatus } from "./status.js";
import { showError } from "./toasts.js";

const ZOOM_STEP = 1.5;
const SPLIT_STEP = 0.05;
const PAN_STEP_FRACTION = 0.1; // Of the canvas's shorter side.
const PAN_DIRECTIONS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

export const imageView = new ImageView($("picture"), $("divider"), $("annotations"));
let wasPanelOpen = false;

/** Moves the divider, if there is one, a step to the left (-1) or to the right (1). */
export function moveSplit(direction) {
  if (imageView.splitFraction !== null) imageView.setSplit(imageView.splitFraction + direction * SPLIT_STEP);
}

/** Pans toward the side that the arrow key of `event` points at. */
export function panWithKey(event) {
  const distance = PAN_STEP_FRACTION * Math.min(imageView.canvas.clientWidth, imageView.canvas.clientHeight);
  imageView.panBy(PAN_DIRECTIONS[event.key].map((direction) => direction * distance));
}

/** Shows a `title` and a `detail` over the picture. An empty title hides them. */
export function showNotice(title, detail = "") {
  $("stale").hidden = !title;
  setText("stale-title", title);
  setText("stale-detail", detail);
}

function toggleFullScreen() {
  if (document.fullscreenElement) document.exitFullscreen();
  else document.documentElement.requestFullscreen().catch(() => showError("The browser does not allow full screen."));
}

function registerPictureShortcut(keys, description, handler, repeats = false) {
  registerShortcut({ keys, description, handler, repeats, group: "Picture" });
}

bindChoiceControls(imageView);
imageView.addEventListener("draw", () => {
  showStatus(imageView, choices);
  setText("fit", `${imageView.zoom.toFixed(1)}×`);
});
$("split").onchange = ({ target }) => imageView.setSplit(target.checked ? 0.5 : null);
$("original").onchange = ({ target }) => {
  imageView.showSource = target.checked;
  imageView.draw();
};
$("divider").onkeydown = (event) => {
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!direction || event.shiftKey || !event.target.matches(":focus-visible")) return;
  event.preventDefault();
  moveSplit(direction);
};
$("in").onclick = () => imageView.zoomBy(ZOOM_STEP);
$("out").onclick = () => imageView.zoomBy(1 / ZOOM_STEP);
$("fit").onclick = () => imageView.zoomBy(0);
$("full").onclick = toggleFullScreen;
$("full").hidden = !document.fullscreenEnabled;
document.onfullscreenchange = () => {
  if (document.fullscreenElement) wasPanelOpen = isPanelOpen();
  setPanelOpen(wasPanelOpen && !document.fullscreenElement);
};
for (const id of ["help-toggle", "status"]) $(id).onclick = () => $("help").showModal();
$("help-close").onclick = () => $("help").close();

for (const [key, id, description] of [
  ["m", "overlay", "Show or hide the mask"],
  ["e", "enhance", "Low-light enhancement"],
  ["i", "nbi", "Simulated NBI"],
  ["o", "original", "Show the source"],
  ["b", "split", "Compare before and after"],
  ["f", "full", "Full screen"],
  ["d", "panel-toggle", "Show or hide the side panel"],
  ["?", "help-toggle", "This help"],
  ["0", "fit", "Fit to the window"],
]) registerPictureShortcut([key], description, () => $(id).click());
registerPictureShortcut(["+", "-"], "Zoom, as do the wheel and a pinch", ({ key }) => $(key === "-" ? "out" : "in").click(), true);
registerPictureShortcut(["="], "", $("in").onclick, true);
registerPictureShortcut(["shift+arrowleft", "shift+arrowright"], "Pan, as does dragging", panWithKey, true);
registerPictureShortcut(["shift+arrowup", "shift+arrowdown"], "Pan up or down", panWithKey, true);
registerPictureShortcut([",", "."], "Move the split", ({ key }) => moveSplit(key === "," ? -1 : 1), true);
