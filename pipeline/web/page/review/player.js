// Which frames are on screen: steps, jumps and playback, in any layout.
import { imageView } from "../controls.js";
import { clamp } from "../dom.js";
import { getDisplayedIndex, setFrameRateText, showFrame } from "../review-frames.js";
import { getGridShape, showMosaicPage } from "./mosaic.js";
import { preferences, setPreferences } from "./preferences.js";
import { sleep } from "./scheduling.js";
import { listAdjacentFrames } from "./sequence.js";
import { lastIndex } from "./study.js";
import { loadThumbnails } from "./thumbnails.js";

/**
 * Dispatches "request" when a move is queued, "move" when other frames are on screen, "settle" when
 * they are completely painted, and "state" when playback, the layout or the skipped count changes.
 */
export const playerEvents = new EventTarget();
export const player = {
  page: [clamp(preferences.index, 0, lastIndex)], // The indices on screen, in order.
  direction: 0, // 1 or -1 during playback.
  skippedCount: 0,
};
let abortController = new AbortController();
let queue = Promise.resolve();
let queuedCount = 0;
let currentPlayback = null;
let jumpTarget = null; // The index of a jump that is not on screen yet.

const dispatch = (type) => playerEvents.dispatchEvent(new Event(type));
const isSingle = () => preferences.layout === "single";

export const getCurrentIndex = () => player.page[0];
/** Returns the index that relative jumps start from, which may not be on screen yet. */
export const getTargetIndex = () => jumpTarget ?? getCurrentIndex();

export function jumpToFrame(index, layout = preferences.layout) {
  cancelMoves();
  const target = clamp(index, 0, lastIndex);
  jumpTarget = target;
  if (layout !== preferences.layout) setPreferences({ layout });
  dispatch("state");
  return enqueueMove((signal) => showPage([target, ...listAdjacentFrames(target, 1, getPageLength() - 1)], signal, true));
}

/** Queues a move by one frame or page. Each is painted, because a finding may be in only one frame. */
export function stepFrame(direction, isKeyRepeat = false) {
  pausePlayback();
  // Key auto-repeat must not queue frames faster than they are painted.
  if (isKeyRepeat && queuedCount) return;
  enqueueMove(async (signal) => {
    if (isSingle()) await showPage([clamp(getCurrentIndex() + direction, 0, lastIndex)], signal);
    else await showAdjacentPage(direction, signal);
    await new Promise(requestAnimationFrame);
  });
}

export async function startPlayback(direction) {
  pausePlayback();
  player.direction = direction;
  dispatch("state");
  const playback = Symbol("playback");
  currentPlayback = playback;
  const startMs = performance.now();
  let deadlineMs = startMs;
  let frameCount = 0;
  while (await enqueueMove((signal) => currentPlayback === playback && showAdjacentPage(direction, signal))) {
    frameCount += player.page.length;
    await new Promise(requestAnimationFrame);
    deadlineMs = Math.max(deadlineMs + 1000 * player.page.length / getFrameRate(), performance.now());
    await sleep(deadlineMs - performance.now());
    if (currentPlayback === playback) setFrameRateText(`${(1000 * frameCount / (performance.now() - startMs)).toFixed(1)} /s`);
  }
  if (currentPlayback === playback) pausePlayback();
}

/** Stops on the frame that is on screen. One that is on its way is never painted. */
export function pausePlayback() {
  if (!player.direction) return;
  // A jump that playback was waiting for still has to finish.
  if (jumpTarget === null) cancelMoves();
  else endPlayback();
  dispatch("state");
}

/** Stops on the frame that is on screen, even if steps are queued, and returns its index. */
export function holdFrame() {
  if (queuedCount && !player.direction) jumpToFrame(getCurrentIndex());
  pausePlayback();
  return getCurrentIndex();
}

/** Returns the frames a second of playback. A page stays longer than a frame, to be taken in. */
export const getFrameRate = () => preferences.rate * Math.sqrt(getPageLength());

export function setSkipsSimilar(skipsSimilar) {
  setPreferences({ skipsSimilar });
  player.skippedCount = 0;
  if (!isSingle() && !player.direction) jumpToFrame(getTargetIndex());
  dispatch("state");
}

function getPageLength() {
  const [columnCount, rowCount] = isSingle() ? [1, 1] : getGridShape(preferences.layout);
  return columnCount * rowCount;
}

function endPlayback() {
  player.direction = 0;
  currentPlayback = null;
  setFrameRateText("–");
}

function cancelMoves() {
  endPlayback();
  abortController.abort();
  abortController = new AbortController();
  queue = Promise.resolve();
}

/** Runs `move` after those before it. Resolves to whether it painted anything. */
function enqueueMove(move) {
  const { signal } = abortController;
  queuedCount += 1;
  dispatch("request");
  queue = queue
    .then(() => !signal.aborted && move(signal))
    .catch(() => false) // The picture area or the connection's banner shows the error.
    .finally(() => { queuedCount -= 1; });
  return queue;
}

async function showAdjacentPage(direction, signal) {
  const edgeIndex = direction > 0 ? player.page.at(-1) : player.page[0];
  const pageLength = getPageLength();
  const upcomingIndices = listAdjacentFrames(edgeIndex, direction, 2 * pageLength);
  const indices = upcomingIndices.slice(0, pageLength);
  if (!indices.length) return false;
  const skippedCount = Math.abs(indices.at(-1) - edgeIndex) - indices.length;
  const isShown = await showPage(direction > 0 ? indices : indices.toReversed(), signal);
  if (!isShown) return false;
  if (!isSingle()) loadThumbnails(upcomingIndices.slice(pageLength), "sequential").catch(() => {});
  player.skippedCount += skippedCount;
  if (skippedCount) dispatch("state");
  return true;
}

async function showPage(indices, signal, isJump = false) {
  let isShown;
  try {
    if (isSingle()) {
      await showFrame(indices[0], { isJump, signal });
      isShown = getDisplayedIndex() === indices[0];
    } else {
      isShown = await showMosaicPage(indices, getGridShape(preferences.layout), signal);
    }
  } finally {
    if (!signal.aborted) jumpTarget = null;
    followImageView(); // A frame that fails is on screen too, as its error.
  }
  if (!isShown || signal.aborted) return false;
  setPage(indices);
  dispatch("settle");
  return true;
}

function setPage(indices) {
  player.page = indices;
  setPreferences({ index: indices[0] });
  dispatch("move");
}

function followImageView() {
  const index = getDisplayedIndex();
  if (isSingle() && index !== null && (index !== getCurrentIndex() || player.page.length > 1)) setPage([index]);
}

imageView.addEventListener("frame", followImageView);
