// Starts the page's parts, and keeps them up to date with the command.
import { onChoicesChange } from "../choices.js";
import { isConnected, onConnectionChange } from "../connection.js";
import { setText } from "../dom.js";
import { getDisplayedIndex } from "../review-frames.js";
import "./annotations.js";
import { invalidateBands, refreshBands } from "./bands.js";
import "./bookmark-list.js";
import { hasDrafts, synchronizeBookmarks } from "./bookmark-store.js";
import "./exports.js";
import "./filmstrip.js";
import "./frame-box.js";
import "./landmarks.js";
import "./legend.js";
import { getCurrentIndex, jumpToFrame } from "./player.js";
import { preferences } from "./preferences.js";
import { coalesceCalls, sleep } from "./scheduling.js";
import { study } from "./study.js";
import { clearThumbnails } from "./thumbnails.js";
import "./timeline.js";
import "./top-grid.js";
import "./transport.js";

const POLL_INTERVAL_MS = 500;
// A long study's bands take longer to fetch and draw, and get at most this share of the time.
const MAX_POLL_FRACTION = 0.1;
const MAX_POLL_INTERVAL_MS = 3000;
let isReloading = false;

const updateBands = coalesceCalls(async () => {
  if (isReloading || await refreshBands()) return;
  // The command has another study, or another state of this one. Drafts wait in the storage.
  isReloading = true;
  location.reload();
});

async function pollRepeatedly(task) {
  for (;;) {
    const startMs = performance.now();
    if (isConnected()) await task();
    const delayMs = (performance.now() - startMs) / MAX_POLL_FRACTION;
    await sleep(Math.min(MAX_POLL_INTERVAL_MS, Math.max(POLL_INTERVAL_MS, delayMs)));
  }
}

document.title = `${study.name} – endostream`;
setText("name", study.name);
onChoicesChange(updateBands);
onConnectionChange((state) => {
  if (state !== "connected") return;
  invalidateBands();
  clearThumbnails();
  updateBands();
  if (preferences.layout !== "single" || getDisplayedIndex() === null) jumpToFrame(getCurrentIndex());
});
addEventListener("beforeunload", (event) => hasDrafts() && !isReloading && event.preventDefault());
jumpToFrame(getCurrentIndex());
pollRepeatedly(updateBands);
pollRepeatedly(() => synchronizeBookmarks({ refreshes: true }));
