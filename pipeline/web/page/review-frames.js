// Fetches and paints the frames of the review page.
import { choices, getChoicesQuery, matchesChoices, onChoicesChange, updateChoices } from "./choices.js";
import { getConnectionState, isConnected, onConnectionChange, sendRequest } from "./connection.js";
import { imageView, showNotice } from "./controls.js";
import { setText } from "./dom.js";
import { decodeFrame, parseMessage, releaseFrame } from "./frame-message.js";
import { getMask } from "./mask.js";
import { bindSnapshots } from "./snapshots.js";
import { showError } from "./toasts.js";

let displayedIndex = null;
let activeRequest = null; // The `AbortController` of the call of `showFrame` in progress.
let lookahead = null; // The frame that another step would show: its `path`, `request` and `promise`.

/** Returns the index on screen, even if that frame is damaged or has only its source yet. It is null at first. */
export const getDisplayedIndex = () => displayedIndex;
export const setFrameRateText = (text) => setText("fps", text);

/**
 * Shows frame `index`, and with `isJump` its source first.
 *
 * Resolves to the frame once its processed picture is painted. Resolves to null if the frame is damaged, if `signal`
 * aborts, or if a later call supersedes this one. Rejects with a `RequestError`, which is shown.
 */
export async function showFrame(index, { isJump = false, signal } = {}) {
  activeRequest?.abort();
  const request = new AbortController();
  activeRequest = request;
  const requestSignal = signal ? AbortSignal.any([request.signal, signal]) : request.signal;
  let hasFailed = false;
  try {
    let frame = await paintFrame(index, isJump, requestSignal);
    if (frame && !frame.processed) frame = await paintFrame(index, false, requestSignal);
    return frame;
  } catch (error) {
    if (requestSignal.aborted) return null;
    hasFailed = true;
    showFailure(index, error);
    throw error;
  } finally {
    if (activeRequest === request) activeRequest = null;
    // The timer lets a caller request its next frame first.
    if (!hasFailed) setTimeout(refreshFrame);
  }
}

const getFramePath = (index) => `frames/${index}?${getChoicesQuery()}`;

/** Resolves to a result of `decodeFrame`, or to null if the frame is damaged. */
async function fetchFrame(path, signal) {
  const response = await sendRequest(path, { signal });
  const message = parseMessage(await response.arrayBuffer());
  return message.frame ? decodeFrame(message) : null;
}

/** Fetches frame `index` and computes its regions, so that a step to it only draws. */
function startLookahead(index) {
  const path = getFramePath(index);
  const request = new AbortController();
  const promise = fetchFrame(path, request.signal).then((frame) => {
    if (frame && choices.overlay) getMask(frame, choices)?.getRegions();
    return frame;
  });
  promise.catch(() => {}); // An error, such as that of an index past the end, matters only to a step.
  lookahead = { path, request, promise };
}

function cancelLookahead() {
  lookahead?.request.abort();
  lookahead?.promise.then(releaseFrame, () => {});
  lookahead = null;
}

/** Does what `fetchFrame` does, with the lookahead if that is for `path`. */
function loadFrame(path, signal) {
  if (lookahead?.path !== path) {
    cancelLookahead();
    return fetchFrame(path, signal);
  }
  const { request, promise } = lookahead;
  lookahead = null;
  signal.addEventListener("abort", () => request.abort());
  return promise;
}

async function paintFrame(index, isSourceFirst, signal) {
  const path = `${getFramePath(index)}${isSourceFirst ? "&source_first" : ""}`;
  const frame = await loadFrame(path, signal);
  if (signal.aborted) releaseFrame(frame);
  signal.throwIfAborted();
  const offset = index - (displayedIndex ?? index);
  displayedIndex = index;
  showNotice(frame ? "" : "This frame is damaged, and cannot be shown.");
  imageView.setFrame(frame);
  if (Math.abs(offset) === 1 && !isSourceFirst && index + offset >= 0) startLookahead(index + offset);
  return frame;
}

function showFailure(index, error) {
  // The banner explains a lost connection, and the last frame stays under its own index.
  if (!isConnected()) return;
  if (index === displayedIndex && imageView.frame?.processed) {
    showError(error.message);
    updateChoices(imageView.frame.picture);
    return;
  }
  displayedIndex = index;
  showNotice("This frame cannot be shown.", error.message);
  imageView.setFrame(null);
}

/** Fetches the displayed frame again if it lacks a processed picture for the current choices. */
function refreshFrame() {
  const { frame } = imageView;
  if (!activeRequest && isConnected() && frame && !matchesChoices(frame)) reloadFrame();
}

function reloadFrame() {
  showFrame(displayedIndex).catch(() => {}); // `showFrame` has shown the error.
}

function showConnectionNotice() {
  if (displayedIndex !== null) return;
  showNotice({ refused: "Access refused", offline: "No connection" }[getConnectionState()] ?? "Opening the study…");
}

onChoicesChange(refreshFrame);
onConnectionChange(() => {
  cancelLookahead();
  showConnectionNotice();
  if (isConnected() && displayedIndex !== null && !activeRequest) reloadFrame();
});
showConnectionNotice();
bindSnapshots(async (index, kind, shownChoices) => {
  const response = await sendRequest(`snapshots/${index}?kind=${kind}&${getChoicesQuery(shownChoices)}`);
  return response.blob();
});
