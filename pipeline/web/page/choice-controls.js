// The controls for the page's choices, and their explanations.
import { choices, onChoicesChange, updateChoices } from "./choices.js";
import { isConnected, onConnectionChange } from "./connection.js";
import { $, renderList, setText } from "./dom.js";
import { Mask } from "./mask.js";

const MASK_IDS = ["overlay", "overlay_style", "overlay_opacity", "alpha", "failure_db"];
const PICTURE_IDS = ["enhance", "nbi", "shadow_lift", "sharpen"];
const SAMPLE_SIZE = [66, 14]; // In blocks.
const OPTION_FORMATTERS = { alpha: (value) => `${+(100 * value).toPrecision(3)}%`, failure_db: (value) => `${value} dB` };

/** Binds the controls. Which of them apply depends on the frame of `imageView`. */
export function bindChoiceControls(imageView) {
  let frame = null; // The last one with a processed picture.
  for (const id of [...MASK_IDS, ...PICTURE_IDS]) {
    $(id).oninput = ({ target }) => updateChoices({ [id]: readValue(target) });
  }
  const enhanceTitle = $("enhance").title;
  const showAvailability = () => {
    const enhancementError = frame?.enhancement_error;
    for (const id of MASK_IDS) $(id).disabled = !frame?.levels.length;
    for (const id of PICTURE_IDS) $(id).disabled = !isConnected() || (id === "enhance" && Boolean(enhancementError));
    $("enhance").title = enhancementError ? `Enhancement is not available: ${enhancementError}` : enhanceTitle;
    if (!("alpha" in choices)) return;
    for (const id of Object.keys(OPTION_FORMATTERS)) showOptions(id, frame?.levels ?? []);
  };
  imageView.addEventListener("frame", () => {
    if (!imageView.frame?.processed) return;
    frame = imageView.frame;
    if (frame.enhancement_error) updateChoices({ enhance: false });
    showAvailability();
  });
  onConnectionChange(() => {
    // A switch must not stay ahead of a picture that can no longer follow it.
    if (!isConnected() && frame) updateChoices(frame.picture);
    showAvailability();
  });
  onChoicesChange(() => {
    showAvailability();
    showChoices();
  });
  showAvailability();
}

function readValue(control) {
  if (control.type === "checkbox") return control.checked;
  return control.id === "overlay_style" ? control.value : Number(control.value);
}

/** Lists the values of the choice `id` that `levels` has for the current value of the other choice. */
function showOptions(id, levels) {
  const otherId = id === "alpha" ? "failure_db" : "alpha";
  const matchingLevels = levels.filter((level) => level[otherId] === choices[otherId]);
  const values = [choices[id], ...(matchingLevels.length ? matchingLevels : levels).map((level) => level[id])];
  const sortedValues = [...new Set(values)].sort((first, second) => first - second);
  renderList($(id), sortedValues, (value) => new Option(OPTION_FORMATTERS[id](value), value, false, value === choices[id]));
}

function showChoices() {
  for (const id of [...MASK_IDS, ...PICTURE_IDS]) {
    $(id)[$(id).type === "checkbox" ? "checked" : "value"] = choices[id];
    if ($(id).type === "range") setText(`${id}-value`, choices[id].toFixed(2));
  }
  const errorLevels = 255 * 10 ** (-choices.failure_db / 20);
  setText("failure-meaning", `A spot counts as wrong if it is off by over ${errorLevels.toFixed(0)} of 255 brightness levels. More dB is stricter.`);
  setText("alpha-meaning", `On average, the mask misses at most ${OPTION_FORMATTERS.alpha(choices.alpha)} of the wrong spots.`);
  drawSample();
}

/** Draws the current style's marks on a patch of tissue color. */
function drawSample() {
  const [width, height] = SAMPLE_SIZE;
  const ellipses = [[14, 7, 7, 3.5], [22, 5, 4, 2], [38, 8, 1, 1], [52, 6, 3, 2.5]];
  const ranks = Uint8Array.from({ length: width * height }, (_, index) => {
    const isInside = ([x, y, radiusX, radiusY]) => Math.hypot((index % width - x) / radiusX, (Math.floor(index / width) - y) / radiusY) < 1;
    return ellipses.some(isInside) ? 2 : 1;
  });
  const context = $("sample").getContext("2d");
  const rect = { x: 0, y: 0, width: $("sample").width, height: $("sample").height };
  const gradient = context.createLinearGradient(0, 0, rect.width, rect.height);
  ["#a8503f", "#dc9272", "#b9604c"].forEach((color, index) => gradient.addColorStop(index / 2, color));
  context.fillStyle = gradient;
  context.fillRect(0, 0, rect.width, rect.height);
  const style = choices.overlay_style === "outline" ? "outline" : "tint";
  new Mask(ranks, width, height, { min_rank: 2 }).drawRegions(context, rect, style, choices.overlay_opacity);
}
