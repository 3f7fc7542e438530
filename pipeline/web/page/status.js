// What the page says about the picture that it shows: the labels on it, the status and the readout.
import { isSourceOnly } from "./composition.js";
import { $, createElement, renderList, setText } from "./dom.js";
import { getMask } from "./mask.js";

const STATUS_TEXTS = {
  "calibrated": ["Calibrated", "This frame resembles the calibration's data, so the limit on missed errors applies."],
  "outside calibration": ["Outside calibration", "The mask is still computed, but its limit on missed errors does not apply."],
  "unchecked": ["Unchecked", "There is no mask: nothing has been checked."],
};
// One sentence for each value of `OutsideReason`.
const REASON_TEXTS = {
  "unfamiliar content": "The frame does not resemble the endoscopy in the calibration's data.",
  "blur": "The frame has more blur than the calibration's data had.",
  "noise": "The frame has more noise than the calibration's data had.",
  "compression": "The frame is more heavily compressed than the calibration's data was.",
  "darkness": "The frame is darker than the calibration's data was.",
  "field shape": "The field of view is square or round, which this calibration from release 0.1.0 does not cover.",
  "too few samples": "Too few of the calibration's procedures had failing blocks in this kind of frame.",
  "pooled rule": "The run uses the pooled rule, which carries no guarantee.",
  "partial strength": "The enhancement's strength is between 0 and 1, which no calibration covers.",
  "display control": "Shadow lift or Sharpen is above 0, which no calibration covers.",
  "custom stage": "A custom stage changes the picture, which no calibration covers.",
  "damaged input": "A packet was lost or corrupt, so the decoder has synthesized part of the frame.",
  "network failure": "A neural network's output was not finite, so the frame is plainly upscaled and entirely masked.",
};
const UNSUPPORTED_TEXT = "The calibration has too few samples for this alpha and failure level. Choose others.";
const WHITE_LIGHT_TEXT = "The mask refers to the white-light picture.";

/** Returns the `title` and the `explanation` of a status with its reason. */
export function describeStatus({ status, reason }) {
  const [name, meaning] = STATUS_TEXTS[status];
  const title = reason ? `${name} (${reason})` : name;
  return { title, explanation: reason ? `${REASON_TEXTS[reason]} ${meaning}` : meaning };
}

/**
 * Returns the labels, each a `text` and a `kind`, for what `drawFrame` draws with the same arguments. They come from
 * the frame and not from the switches, which may be ahead of it.
 */
export function listLabels(frame, choices, viewState) {
  const labels = [];
  const isSource = isSourceOnly(frame, viewState);
  const mask = getMask(frame, choices);
  if (isSource) {
    labels.push({ text: viewState.showSource ? "Source" : "Source · processing…", kind: "warning" });
  } else if (mask) {
    const text = `${describeStatus(mask.level).title} · ${formatPercentage(mask.fraction)} masked`;
    labels.push({ text, kind: mask.level.status });
    if (!choices.overlay) labels.push({ text: "Mask hidden", kind: "warning" });
    else if (choices.overlay_style === "inset") labels.push({ text: "Mask in the inset only", kind: "warning" });
  } else {
    labels.push({ text: "Unchecked · no mask", kind: "unchecked" });
  }
  if (frame.is_input_simulated || (frame.nbi_applied && !isSource)) labels.push({ text: "Simulated NBI", kind: "warning" });
  return labels;
}

/** Shows the labels, status and readout of the frame of `imageView`. */
export function showStatus(imageView, choices) {
  const { frame } = imageView;
  const labels = frame ? listLabels(frame, choices, imageView) : [];
  renderList($("labels"), labels, ({ text, kind }) => {
    const label = createElement("li", {}, text);
    label.dataset.kind = kind;
    return label;
  });
  $("status").hidden = !frame?.processed;
  if (!frame?.processed) {
    for (const id of ["masked", "gain"]) setText(id, "–");
    return;
  }
  const mask = getMask(frame, choices);
  const level = mask?.level ?? { status: "unchecked" };
  const { title, explanation } = describeStatus(level);
  const sentences = [explanation];
  if (!mask && frame.levels.length) sentences.push(UNSUPPORTED_TEXT);
  if (mask && frame.nbi_applied) sentences.push(WHITE_LIGHT_TEXT);
  $("status").dataset.status = level.status;
  $("status").title = explanation;
  setText("status", title);
  setText("meaning", sentences.join(" "));
  setText("masked", mask ? formatPercentage(mask.fraction) : "not checked");
  setText("gain", `${frame.gain.toFixed(2)}×`);
  setText("size", `${frame.source.width}×${frame.source.height} → ${frame.processed.width}×${frame.processed.height}`);
}

function formatPercentage(fraction) {
  return fraction > 0 && fraction < 0.001 ? "<0.1%" : `${(100 * fraction).toFixed(1)}%`;
}
