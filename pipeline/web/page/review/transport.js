// The buttons and keys that move through the study.
import { isConnected } from "../connection.js";
import { imageView } from "../controls.js";
import { $, setText } from "../dom.js";
import { registerShortcut } from "../shortcuts.js";
import { showToast } from "../toasts.js";
import { bandEvents, bands, getSeconds, getSelectedBand } from "./bands.js";
import { listBookmarks } from "./bookmark-store.js";
import { formatCount, formatInteger, formatTime } from "./format.js";
import { mosaicEvents } from "./mosaic.js";
import {
  getCurrentIndex, getFrameRate, getTargetIndex, jumpToFrame, pausePlayback, player, playerEvents, setSkipsSimilar,
  startPlayback, stepFrame,
} from "./player.js";
import { preferences, setPreferences } from "./preferences.js";
import { listPeaks } from "./ranking.js";
import { getFileName, lastIndex, study } from "./study.js";

const PAGE_FRAMES = 100;
const LAYOUTS = ["single", "quad", "mosaic"];

const togglePlayback = (direction) => player.direction === direction ? pausePlayback() : startPlayback(direction);
const setLayout = (layout) => isConnected() && jumpToFrame(getTargetIndex(), layout);

/** Jumps to the nearest of the ascending `indices` in `direction`, or says that there is no `noun`. */
function jumpToNext(indices, direction, noun) {
  const current = getTargetIndex();
  const target = direction > 0 ? indices.find((index) => index > current) : indices.findLast((index) => index < current);
  if (target === undefined) showToast(`There is no ${direction > 0 ? "later" : "earlier"} ${noun}.`);
  else jumpToFrame(target);
}

function jumpToPeak(direction) {
  const band = getSelectedBand();
  if (band) jumpToNext(listPeaks(band), direction, `peak of ${band.label}`);
}

const jumpToBookmark = (direction) => jumpToNext(listBookmarks().map(({ frame }) => frame), direction, "bookmark");

function showPosition() {
  const index = getCurrentIndex();
  const timestamp = imageView.frame?.index === index ? imageView.frame.seconds : null;
  setText("time", formatTime(getSeconds(index, timestamp), 2));
  setText("file-name", getFileName(index) ?? "");
  $("file-name").title = getFileName(index) ?? "";
}

function showState() {
  $("play").ariaPressed = player.direction > 0;
  $("play").ariaLabel = player.direction > 0 ? "Pause" : "Play";
  $("reverse").ariaPressed = player.direction < 0;
  for (const layout of LAYOUTS) $(`layout-${layout}`).ariaPressed = preferences.layout === layout;
  $("skip").ariaPressed = preferences.skipsSimilar;
  setText("skipped", preferences.skipsSimilar ? `${formatInteger(player.skippedCount)} skipped` : "Skip similar");
  setText("rate-shown", `${Math.round(getFrameRate())} /s`);
}

function toggleSkipping() {
  setSkipsSimilar(!preferences.skipsSimilar);
  const band = bands.get("similar");
  if (!preferences.skipsSimilar || !band) return;
  const similarCount = band.values.reduce((count, flag) => flag === 1 ? count + 1 : count, 0);
  const suffix = band.progress < 1 ? " so far" : "";
  showToast(`Playback skips similar frames: ${formatInteger(similarCount)} of ${formatCount(study.count, "frame")}${suffix}.`);
}

$("time").title = study.clock;
$("rate").value = preferences.rate;
$("rate").oninput = () => {
  setPreferences({ rate: $("rate").valueAsNumber });
  showState();
};
$("back").onclick = () => stepFrame(-1);
$("forward").onclick = () => stepFrame(1);
$("play").onclick = () => togglePlayback(1);
$("reverse").onclick = () => togglePlayback(-1);
$("skip").onclick = toggleSkipping;
$("previous-peak").onclick = () => jumpToPeak(-1);
$("next-peak").onclick = () => jumpToPeak(1);
for (const layout of LAYOUTS) $(`layout-${layout}`).onclick = () => setLayout(layout);
mosaicEvents.addEventListener("open", ({ detail: index }) => jumpToFrame(index, "single"));
playerEvents.addEventListener("move", showPosition);
playerEvents.addEventListener("state", showState);
bandEvents.addEventListener("change", showPosition);

const getDirection = (event, forwardKey) => event.key === forwardKey ? 1 : -1;
[
  { keys: ["arrowleft", "arrowright"], description: "Step by a frame or a page", repeats: true, handler: (event) => stepFrame(getDirection(event, "ArrowRight"), event.repeat) },
  { keys: [" "], description: "Play or pause", handler: () => player.direction ? pausePlayback() : startPlayback(1) },
  { keys: ["r"], description: "Play in reverse", handler: () => togglePlayback(-1) },
  { keys: ["k"], description: "Skip similar frames", handler: toggleSkipping },
  { keys: ["v"], description: "Single, 2×2 or mosaic", handler: () => setLayout(LAYOUTS[(LAYOUTS.indexOf(preferences.layout) + 1) % LAYOUTS.length]) },
  { keys: ["pageup", "pagedown"], description: `Move by ${PAGE_FRAMES} frames`, repeats: true, handler: (event) => jumpToFrame(getTargetIndex() + PAGE_FRAMES * getDirection(event, "PageDown")) },
  { keys: ["home", "end"], description: "First or last frame", handler: (event) => jumpToFrame(event.key === "End" ? lastIndex : 0) },
  { keys: ["p", "shift+p"], description: "Next or previous peak", handler: (event) => jumpToPeak(event.shiftKey ? -1 : 1) },
  { keys: ["[", "]"], description: "Previous or next bookmark", handler: (event) => jumpToBookmark(getDirection(event, "]")) },
].forEach((shortcut) => registerShortcut(shortcut));
showPosition();
showState();
