// Saves the frame on screen as a PNG file. The page holds only JPEG, so the pixels come from the server.
import { choices } from "./choices.js";
import { drawFrame, isSourceOnly } from "./composition.js";
import { imageView } from "./controls.js";
import { $, saveBlob } from "./dom.js";
import { decodeFrame, parseMessage, releaseFrame } from "./frame-message.js";
import { registerShortcut } from "./shortcuts.js";
import { listLabels } from "./status.js";
import { showError, showToast } from "./toasts.js";

const CAPTION_LINE_HEIGHT = 24; // CSS pixels.
const FILE_SUFFIXES = { processed: "", source: "-source", layers: "-view" };

/** Binds the snapshot controls. `fetchSnapshot(index, kind, choices)` resolves to a `Blob` of that `SnapshotKind`. */
export function bindSnapshots(fetchSnapshot) {
  const saveSnapshot = async (isView) => {
    const { frame } = imageView;
    if (!frame || !$("cover").hidden) {
      showError("Open a single frame first.");
      return;
    }
    // These are read now, because the page may show other frames and choices before the response.
    const viewState = { ...imageView.getViewState(), showSource: isSourceOnly(frame, imageView) };
    const shownChoices = { ...choices, ...frame.picture };
    const canvas = isView ? createViewCanvas(viewState) : null;
    const frameKind = viewState.showSource ? "source" : "processed";
    const kind = isView ? "layers" : frameKind;
    const fileName = `endostream-${String(frame.index).padStart(6, "0")}${FILE_SUFFIXES[kind]}.png`;
    try {
      const blob = await fetchSnapshot(frame.index, kind, shownChoices);
      saveBlob(isView ? await composeView(blob, canvas, shownChoices, viewState) : blob, fileName);
      showToast(`Saved ${fileName}`);
    } catch (error) {
      showError(`The snapshot was not saved: ${error.message}`);
    }
  };
  const group = "Picture";
  $("snapshot").onclick = () => saveSnapshot(false);
  $("snapshot-view").onclick = () => saveSnapshot(true);
  registerShortcut({ keys: ["s"], description: "Save the whole frame as PNG", handler: $("snapshot").onclick, group });
  registerShortcut({ keys: ["shift+s"], description: "Save the view as on screen", handler: $("snapshot-view").onclick, group });
}

/** Returns a transparent canvas of the picture's size, with the current annotations. */
function createViewCanvas({ rect }) {
  const canvas = new OffscreenCanvas(imageView.canvas.width, imageView.canvas.height);
  for (const paint of imageView.snapshotPainters) paint(canvas.getContext("2d"), rect);
  return canvas;
}

/** Resolves to a PNG of the lossless frame message `blob` under `annotations`, with its labels in a caption below. */
async function composeView(blob, annotations, shownChoices, viewState) {
  const frame = await decodeFrame(parseMessage(await blob.arrayBuffer()));
  const { width, height } = annotations;
  const picture = new OffscreenCanvas(width, height);
  drawFrame(picture.getContext("2d"), frame, shownChoices, viewState);
  const hasSplit = viewState.splitFraction !== null && !viewState.showSource;
  const lines = [
    [`Frame ${frame.index}`, frame.notice?.toUpperCase(), hasSplit && "Left: source · Right: processed"].filter(Boolean).join(" · "),
    listLabels(frame, shownChoices, viewState).map(({ text }) => text).join(" · "),
  ];
  releaseFrame(frame);
  const lineHeight = Math.round(CAPTION_LINE_HEIGHT * devicePixelRatio);
  const output = new OffscreenCanvas(width, height + lines.length * lineHeight);
  const context = output.getContext("2d", { alpha: false });
  context.drawImage(picture, 0, 0);
  context.drawImage(annotations, 0, 0);
  context.fillStyle = "#fff";
  if (hasSplit) context.fillRect(Math.round(viewState.splitFraction * width) - 1, 0, 2, height);
  context.font = `${0.6 * lineHeight}px system-ui, sans-serif`;
  lines.forEach((line, index) => context.fillText(line, lineHeight / 2, height + (index + 0.7) * lineHeight, width - lineHeight));
  return output.convertToBlob();
}
