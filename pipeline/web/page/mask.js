// A frame's mask for the page's alpha and failure level. The inset follows `stages/draw/inset.py`.
import { drawOverlay } from "./mask-overlay.js";
import { computeRegions } from "./mask-regions.js";

const INSET_DIVISOR = 4;
const INSET_MARGIN = 12;

const masksByFrame = new WeakMap();

/** The blocks of `ranks`, `width` by `height`, whose rank is at least `level.min_rank`. Rank 0 is the border. */
export class Mask {
  #regions;
  #insetLayer;

  constructor(ranks, width, height, level) {
    Object.assign(this, { ranks, width, height, level });
    const minRank = level.min_rank;
    let maskedCount = 0;
    let borderCount = 0;
    for (let index = 0; index < ranks.length; index++) {
      if (ranks[index] >= minRank) maskedCount += 1;
      else if (ranks[index] === 0) borderCount += 1;
    }
    this.fraction = maskedCount / Math.max(1, ranks.length - borderCount);
  }

  getRegions() {
    this.#regions ??= computeRegions(this.ranks, this.width, this.height, this.level.min_rank);
    return this.#regions;
  }

  /** Draws the regions in the style "outline" or "tint", on an image that occupies `rect`. */
  drawRegions(context, rect, style, opacity) {
    if (!this.fraction) return;
    drawOverlay(context, rect, this, this.getRegions(), style, opacity);
  }

  /** Draws the mask over a gray thumbnail of `source`, in the bottom right corner of the canvas. */
  drawInset(context, source, pixelAspect, opacity) {
    const { canvas } = context;
    const aspect = pixelAspect * this.width / this.height;
    const width = Math.min(canvas.width, canvas.height * aspect) / INSET_DIVISOR;
    const height = width / aspect;
    const margin = INSET_MARGIN * devicePixelRatio;
    const bounds = [canvas.width - width - margin, canvas.height - height - margin, width, height];
    context.save();
    context.strokeStyle = "#969696";
    context.lineWidth = 2 * devicePixelRatio;
    context.strokeRect(...bounds);
    context.drawImage(source, ...bounds);
    context.fillStyle = "#000";
    context.globalCompositeOperation = "saturation";
    context.fillRect(...bounds);
    context.globalCompositeOperation = "source-over";
    context.globalAlpha = 0.3;
    context.fillRect(...bounds);
    context.globalAlpha = opacity;
    context.drawImage(this.#getInsetLayer(Math.ceil(this.height / height)), ...bounds);
    context.restore();
  }

  /** Returns a canvas with a pixel for each square of `cellSize` blocks, so that resizing skips no masked block. */
  #getInsetLayer(cellSize) {
    if (this.#insetLayer?.cellSize === cellSize) return this.#insetLayer.canvas;
    const canvas = new OffscreenCanvas(Math.ceil(this.width / cellSize), Math.ceil(this.height / cellSize));
    const image = new ImageData(canvas.width, canvas.height);
    const pixels = new Uint32Array(image.data.buffer);
    const [color] = new Uint32Array(Uint8Array.of(13, 107, 255, 255).buffer);
    for (let y = 0; y < this.height; y++) {
      const rowOffset = Math.floor(y / cellSize) * canvas.width;
      for (let x = 0; x < this.width; x++) {
        if (this.ranks[y * this.width + x] >= this.level.min_rank) pixels[rowOffset + Math.floor(x / cellSize)] = color;
      }
    }
    canvas.getContext("2d").putImageData(image, 0, 0);
    this.#insetLayer = { cellSize, canvas };
    return canvas;
  }
}

export const findLevel = (frame, { alpha, failure_db }) =>
  frame.levels?.find((level) => level.alpha === alpha && level.failure_db === failure_db);

/** Returns the `Mask` of `frame` for `choices`, or null if the frame has none for them. */
export function getMask(frame, choices) {
  const level = findLevel(frame, choices);
  if (!level) return null;
  if (masksByFrame.get(frame)?.level !== level) {
    masksByFrame.set(frame, new Mask(frame.ranks, frame.source.width, frame.source.height, level));
  }
  return masksByFrame.get(frame);
}
