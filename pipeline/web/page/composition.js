// Composes a frame's layers on a canvas. The screen and the snapshot of the view share this.
import { getMask } from "./mask.js";

/** Returns whether only the source of `frame` is drawn. */
export const isSourceOnly = (frame, { showSource }) => showSource || !frame.processed;

/**
 * Draws `frame` for `choices`.
 * `viewState` has the image's `rect` in canvas pixels, `splitFraction` (null without a split) and `showSource`.
 */
export function drawFrame(context, frame, choices, viewState) {
  const { canvas } = context;
  const { rect, splitFraction } = viewState;
  const bounds = [rect.x, rect.y, rect.width, rect.height];
  context.fillStyle = "#000";
  context.fillRect(0, 0, canvas.width, canvas.height);
  if (isSourceOnly(frame, viewState)) {
    context.drawImage(frame.source, ...bounds);
    return;
  }
  context.drawImage(frame.processed, ...bounds);
  const mask = choices.overlay ? getMask(frame, choices) : null;
  const isInset = choices.overlay_style === "inset";
  if (!isInset) mask?.drawRegions(context, rect, choices.overlay_style, choices.overlay_opacity);
  if (splitFraction !== null) {
    context.save();
    context.beginPath();
    context.rect(0, 0, Math.round(splitFraction * canvas.width), canvas.height);
    context.clip();
    context.drawImage(frame.source, ...bounds);
    context.restore();
  }
  if (isInset) mask?.drawInset(context, frame.source, frame.aspect, choices.overlay_opacity);
}
