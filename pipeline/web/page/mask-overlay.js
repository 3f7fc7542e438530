// Draws the mask's fill and line at the screen's resolution, as `stages/draw/overlay.py` does at the output's.
import { clamp } from "./dom.js";

const FILL_COLOR = [0, 0.45, 1.3];
const LINE_COLOR = [0.05, 0.42, 1.25];
// A canvas has no color above 1, so the layer holds the colors divided by this, and a second pass adds the rest.
const COLOR_GAIN = 1.3;
const STYLE_OPACITIES = { outline: { fill: 0.26, line: 1 }, tint: { fill: 0.5, line: 0 } };
const FULL_MASK_FILL_GAIN = 0.22;
const LINE_WIDTH_FRACTION = 1 / 420;
const MIN_LINE_WIDTH = 1.75; // CSS pixels, like the next one.
const MAX_LINE_WIDTH = 3;
const MIN_PIXELS_PER_CELL = 1; // With fewer, sampling could skip a masked cell.
const MAX_LAYER_PIXELS = 1_500_000; // On a larger screen the layer is enlarged.
const PALETTE_STEPS = 8; // For each pixel of distance.

const layer = new OffscreenCanvas(1, 1);
let image = new ImageData(1, 1);

/** Draws the `regions` of `mask` in the style "outline" or "tint", on an image that occupies `rect` of the canvas. */
export function drawOverlay(context, rect, mask, regions, style, opacity) {
  const left = Math.max(0, Math.floor(rect.x));
  const top = Math.max(0, Math.floor(rect.y));
  const width = Math.min(context.canvas.width, Math.ceil(rect.x + rect.width)) - left;
  const height = Math.min(context.canvas.height, Math.ceil(rect.y + rect.height)) - top;
  if (width <= 0 || height <= 0) return;
  const blockSize = Math.min(rect.width / mask.width, rect.height / mask.height);
  const minScale = MIN_PIXELS_PER_CELL / (blockSize * regions.cellSize);
  const scale = Math.max(minScale, Math.min(1, Math.sqrt(MAX_LAYER_PIXELS / (width * height))));
  resizeLayer(Math.ceil(width * scale), Math.ceil(height * scale));

  const columns = mapAxis(image.width, width, left - rect.x, rect.width, mask.width, regions.cellSize);
  const rows = mapAxis(image.height, height, top - rect.y, rect.height, mask.height, regions.cellSize);
  const lineWidth = Math.min(rect.width, rect.height) * LINE_WIDTH_FRACTION / devicePixelRatio;
  const palette = createPalette(
    clamp(lineWidth, MIN_LINE_WIDTH, MAX_LINE_WIDTH) * devicePixelRatio * scale,
    opacity * (STYLE_OPACITIES[style].fill + FULL_MASK_FILL_GAIN * regions.cellFraction),
    opacity * STYLE_OPACITIES[style].line,
  );
  paintLayer(mask, regions, columns, rows, blockSize * scale, palette);
  layer.getContext("2d").putImageData(image, 0, 0);
  context.save();
  context.drawImage(layer, left, top, width, height);
  context.globalCompositeOperation = "lighter";
  context.globalAlpha = COLOR_GAIN - 1;
  context.drawImage(layer, left, top, width, height);
  context.restore();
}

function resizeLayer(width, height) {
  if (image.width === width && image.height === height) return;
  image = new ImageData(width, height);
  Object.assign(layer, { width, height });
}

/**
 * Returns the block, the cell and the position in that cell at the center of each of `pixelCount` pixels of the layer.
 * They cover `length` canvas pixels, from `offset` in an image of `imageLength` canvas pixels and `blockCount` blocks.
 */
function mapAxis(pixelCount, length, offset, imageLength, blockCount, cellSize) {
  const blocks = new Int32Array(pixelCount);
  const cells = new Int32Array(pixelCount);
  const weights = new Float32Array(pixelCount);
  for (let pixel = 0; pixel < pixelCount; pixel++) {
    const position = clamp((offset + (pixel + 0.5) * length / pixelCount) * blockCount / imageLength, 0, blockCount - 1e-3);
    blocks[pixel] = position;
    cells[pixel] = position / cellSize;
    weights[pixel] = position / cellSize - cells[pixel];
  }
  return { blocks, cells, weights };
}

/** Returns RGBA pixels by distance, in `PALETTE_STEPS` for each pixel: for an unmasked block and for a masked one. */
function createPalette(lineWidth, fillOpacity, lineOpacity) {
  const length = Math.ceil((lineWidth + 1) * PALETTE_STEPS) + 1;
  const createColors = (minFillCoverage) => {
    const colors = new Uint8ClampedArray(4 * length);
    for (let step = 0; step < length; step++) {
      const distance = step / PALETTE_STEPS;
      const coverage = Math.min(1, distance);
      const lineWeight = lineOpacity * (coverage - clamp(distance - lineWidth, 0, 1));
      const fillWeight = fillOpacity * Math.max(coverage, minFillCoverage) * (1 - lineWeight);
      const alpha = lineWeight + fillWeight;
      const rgb = FILL_COLOR.map((fill, channel) => (fill * fillWeight + LINE_COLOR[channel] * lineWeight) / (COLOR_GAIN * alpha || 1));
      colors.set([...rgb, alpha].map((value) => 255 * value), 4 * step);
    }
    return new Uint32Array(colors.buffer);
  };
  return { unmasked: createColors(0), masked: createColors(1) };
}

function paintLayer({ ranks, width, level }, regions, columns, rows, pixelsPerBlock, { unmasked, masked }) {
  const { cellSize, columnCount, distance, isCellMasked } = regions;
  const { blocks, cells, weights } = columns;
  const pixels = new Uint32Array(image.data.buffer);
  const stride = columnCount + 1;
  const stepsPerCell = PALETTE_STEPS * pixelsPerBlock * cellSize;
  const maxStep = masked.length - 1;
  const minRank = level.min_rank;
  const skipsBlocks = pixelsPerBlock < 1;
  const lastColumn = cells.at(-1) + 1;
  const rowSteps = new Float32Array(stride);
  let pixelIndex = 0;
  for (let y = 0; y < rows.cells.length; y++) {
    const row = rows.cells[y];
    const rowWeight = rows.weights[y];
    const rankOffset = rows.blocks[y] * width;
    for (let column = cells[0]; column <= lastColumn; column++) {
      const above = distance[row * stride + column];
      rowSteps[column] = stepsPerCell * (above + rowWeight * (distance[(row + 1) * stride + column] - above));
    }
    for (let x = 0; x < cells.length; x++) {
      const column = cells[x];
      const steps = rowSteps[column] + weights[x] * (rowSteps[column + 1] - rowSteps[column]);
      const step = steps <= 0 ? 0 : Math.min(maxStep, steps + 0.5 | 0);
      // A masked block is filled even where the contour excludes it, which is next to the border.
      const isMasked = skipsBlocks ? isCellMasked(column, row) : ranks[rankOffset + blocks[x]] >= minRank;
      pixels[pixelIndex++] = isMasked ? masked[step] : unmasked[step];
    }
  }
}
