import { updateChoices } from "./choices.js";
import { getConnectionState, isConnected, onConnectionChange } from "./connection.js";
import { imageView, moveSplit, panWithKey, showNotice } from "./controls.js";
import { $, createElement, renderList, setText } from "./dom.js";
import { decodeFrame } from "./frame-message.js";
import { LiveStream } from "./live-stream.js";
import { registerShortcut } from "./shortcuts.js";
import { bindSnapshots } from "./snapshots.js";
import { showError } from "./toasts.js";

const MAX_FRAME_AGE_MS = 800;
const REFRESH_INTERVAL_MS = 100;
const LATENCY_SMOOTHING_RATE = 0.1;
// The text in the top bar, and that over the picture.
const SIGNAL_TEXTS = {
  waiting: ["Waiting", "Waiting for a picture"],
  refused: ["Refused", "Access refused"],
  offline: ["No connection", "No connection"],
  live: ["Live", ""],
  late: ["Delayed", "DELAYED"],
  lost: ["Not live", "NOT LIVE"],
  frozen: ["Frozen", "Frozen picture"],
  damaged: ["Damaged", "Damaged stream: parts of the picture are patched in"],
};

let health = null;
let outputs = null;
let arrivalTimeMs = 0; // When the frame on screen reached the run, on this page's clock.
let paintDelayMs = 0; // Its age when it was painted.
let latencyMs = 0;

async function handleResponse(message, requestTimeMs) {
  health = message.health;
  outputs = message.outputs;
  if (message.refused) {
    showError(message.refused);
    if (imageView.frame) updateChoices(imageView.frame.picture);
  }
  if (message.frame) {
    const isNewFrame = message.frame.index !== imageView.frame?.index;
    imageView.setFrame(await decodeFrame(message));
    // A lower bound, whatever the network delay.
    arrivalTimeMs = requestTimeMs + message.arrived_ms;
    if (isNewFrame && health.signal !== "lost") {
      paintDelayMs = performance.now() - arrivalTimeMs;
      latencyMs += (paintDelayMs - latencyMs) * (latencyMs ? LATENCY_SMOOTHING_RATE : 1);
    }
  }
  refreshReadout();
}

function getSignalState(ageMs) {
  const { frame } = imageView;
  if (!frame) return getConnectionState() in SIGNAL_TEXTS ? getConnectionState() : "waiting";
  if (ageMs <= MAX_FRAME_AGE_MS) return frame.notice ?? "live";
  // A slow run or link still delivers frames, each of which is old on arrival.
  const isDelivering = health?.fps > 0 && ageMs < 2 * (paintDelayMs + 1000 / health.fps);
  return isDelivering ? "late" : "lost";
}

function refreshReadout() {
  const ageMs = performance.now() - arrivalTimeMs;
  const signal = getSignalState(ageMs);
  const isCurrent = imageView.frame && health && signal !== "lost";
  const [label, title] = SIGNAL_TEXTS[signal];
  const details = {
    lost: `This picture is ${(ageMs / 1000).toFixed(0)} s old.`,
    late: `${(ageMs / 1000).toFixed(1)} s behind the source${imageView.frame?.notice ? `, and ${imageView.frame.notice}` : ""}`,
  };
  document.body.dataset.signal = signal;
  setText("signal", label);
  showNotice(title, details[signal]);
  setText("fps", isCurrent ? `${health.fps.toFixed(1)} /s` : "–");
  setText("latency", isCurrent ? `${latencyMs.toFixed(0)} ms` : "–");
  setText("dropped", health ? `${health.dropped}` : "–");
  setText("advice", health?.advice ?? "");
  showOutputs();
}

function describeRecording(files) {
  const failedFile = files.find((file) => file.error);
  if (failedFile) return { state: "failed", text: `Recording failed: ${failedFile.name}` };
  const startedFile = files.find((file) => file.is_started);
  if (startedFile) return { state: "on", text: `Recording to ${startedFile.name}` };
  return { state: "off", text: files.length ? `Will record to ${files[0].name}` : "Not recording" };
}

/** Says whether the run is recording, and where. Without a connection that is unknown. */
function showOutputs() {
  const { state, text } = describeRecording((outputs ?? []).filter((output) => output.is_file && output.has_pictures));
  $("recording").hidden = !outputs;
  $("recording").dataset.state = state;
  $("recording").title = text;
  setText("recording", text);
  $("outputs-section").hidden = !outputs?.length;
  renderList($("outputs"), outputs ?? [], (output) => {
    const fileActivity = output.has_pictures ? "Recording" : "Writing";
    const activity = output.is_file ? fileActivity : "Streaming";
    const stateText = output.error ?? (output.is_started ? activity : "Waiting");
    const stateElement = createElement("span", { className: output.error ? "small error" : "small" }, stateText);
    return createElement("li", {}, createElement("span", {}, output.name), stateElement);
  });
}

const stream = new LiveStream(handleResponse);
bindSnapshots((...request) => stream.fetchSnapshot(...request));
registerShortcut({
  keys: ["arrowleft", "arrowright", "arrowup", "arrowdown"],
  description: "Pan, or move the split if it is on",
  group: "Live",
  repeats: true,
  handler: (event) => {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (direction && !$("divider").hidden) moveSplit(direction);
    else panWithKey(event);
  },
});
onConnectionChange(() => {
  if (isConnected()) return;
  health = null;
  outputs = null;
  refreshReadout();
});
document.addEventListener("visibilitychange", refreshReadout);
refreshReadout();
setInterval(refreshReadout, REFRESH_INTERVAL_MS);
