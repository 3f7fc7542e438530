// Smooth regions around the masked blocks. This computes the signed distance field of `stages/draw/regions.py`,
// which explains the method and the constants.

const NOMINAL_CELL_COUNT = 300;
const PADDING = 3; // Cells on each side, which the blur and the closing read.
const BLUR_SUM = 1024;
const CONTOUR_DENSITY = 0.2;
const MIN_VERTEX_DENSITY = 0.28;
const MIN_SLOPE = 0.1;
// One integer holds a cell's mask in its low half and its border in its high half, so that one blur serves both.
const BORDER_SHIFT = 16;
const MASK_BITS = (1 << BORDER_SHIFT) - 1;

// By the blurred sum, for a vertex that has no set cell beside it, and then for one that has.
const LEVELS = [0, MIN_VERTEX_DENSITY].map((minDensity) => Float32Array.from(
  { length: BLUR_SUM + 1 },
  (_, sum) => Math.sqrt(Math.max(minDensity, sum / BLUR_SUM)) - Math.sqrt(CONTOUR_DENSITY),
));

/**
 * Returns the regions around the blocks whose rank is at least `minRank`, on a grid of cells of `cellSize` blocks.
 *
 * `distance` is in cells and positive inside, for each vertex, in rows of `columnCount + 1`. `isCellMasked(column, row)`
 * says whether a cell has a masked block, and `cellFraction` is the fraction of the field of view's cells that do.
 */
export function computeRegions(ranks, width, height, minRank) {
  const cellSize = Math.max(1, roundHalfToEven(Math.min(width, height) / NOMINAL_CELL_COUNT));
  const columnCount = Math.ceil(width / cellSize);
  const rowCount = Math.ceil(height / cellSize);
  const grid = { cellSize, columnCount, rowCount, stride: columnCount + 2 * PADDING };
  const { cells, border, cellFraction } = poolCells(grid, ranks, width, height, minRank);
  const closedCells = dilateOrErode(grid, dilateOrErode(grid, cells, 1), 0);
  const distance = normalizeField(grid, computeField(grid, closedCells, border));
  const isCellMasked = (column, row) => cells[(row + PADDING) * grid.stride + column + PADDING] === 1;
  return { cellSize, columnCount, distance, isCellMasked, cellFraction };
}

function roundHalfToEven(value) {
  return value % 1 === 0.5 ? 2 * Math.round(value / 2) : Math.round(value);
}

function poolCells({ cellSize, columnCount, rowCount, stride }, ranks, width, height, minRank) {
  const cells = new Uint8Array(stride * (rowCount + 2 * PADDING));
  const border = new Uint8Array(cells.length).fill(1);
  const columns = Int32Array.from({ length: width }, (_, x) => Math.floor(x / cellSize));
  for (let y = 0; y < height; y++) {
    const rowOffset = (Math.floor(y / cellSize) + PADDING) * stride + PADDING;
    if (y % cellSize === 0) border.fill(0, rowOffset, rowOffset + columnCount);
    for (let x = 0; x < width; x++) {
      const rank = ranks[y * width + x];
      if (rank >= minRank) cells[rowOffset + columns[x]] = 1;
      else if (rank === 0) border[rowOffset + columns[x]] = 1;
    }
  }
  let maskedCount = 0;
  let fovCount = 0;
  for (let index = 0; index < cells.length; index++) {
    maskedCount += cells[index];
    fovCount += cells[index] | (border[index] ^ 1);
  }
  return { cells, border, cellFraction: maskedCount / Math.max(1, fovCount) };
}

/** Spreads the cells that equal `value` over a 5x5 disk: 1 dilates, and 0 erodes. The padding is ignored. */
function dilateOrErode({ columnCount, rowCount, stride }, cells, value) {
  const inversion = value ^ 1;
  const seeds = new Uint8Array(cells.length);
  const spreadRows = new Uint8Array(cells.length);
  const output = new Uint8Array(cells.length);
  for (let row = PADDING; row < PADDING + rowCount; row++) {
    const start = row * stride + PADDING;
    for (let index = start; index < start + columnCount; index++) seeds[index] = cells[index] ^ inversion;
    for (let index = start; index < start + columnCount; index++) {
      spreadRows[index] = seeds[index - 2] | seeds[index - 1] | seeds[index] | seeds[index + 1] | seeds[index + 2];
    }
  }
  for (let row = PADDING; row < PADDING + rowCount; row++) {
    const start = row * stride + PADDING;
    for (let index = start; index < start + columnCount; index++) {
      const middleRows = spreadRows[index - stride] | spreadRows[index] | spreadRows[index + stride];
      output[index] = (middleRows | seeds[index - 2 * stride] | seeds[index + 2 * stride]) ^ inversion;
    }
  }
  return output;
}

/** Returns a value for each vertex, in rows of `columnCount + 1`. It is positive inside the regions. */
function computeField({ columnCount, rowCount, stride }, cells, border) {
  const packed = new Int32Array(cells.length);
  for (let index = 0; index < packed.length; index++) packed[index] = cells[index] | border[index] << BORDER_SHIFT;
  const field = new Float32Array((columnCount + 1) * (rowCount + 1));
  const sums = new Int32Array(stride);
  const neighbors = new Int32Array(stride);
  const [isolatedLevels, adjacentLevels] = LEVELS;
  for (let row = 0; row <= rowCount; row++) {
    for (let x = 0; x < stride; x++) {
      const index = row * stride + x;
      const above = packed[index + 2 * stride];
      const below = packed[index + 3 * stride];
      const outerSum = packed[index] + packed[index + 5 * stride];
      sums[x] = outerSum + 5 * (packed[index + stride] + packed[index + 4 * stride]) + 10 * (above + below);
      neighbors[x] = above | below;
    }
    for (let x = 0; x <= columnCount; x++) {
      const sum = sums[x] + sums[x + 5] + 5 * (sums[x + 1] + sums[x + 4]) + 10 * (sums[x + 2] + sums[x + 3]);
      const adjacent = neighbors[x + 2] | neighbors[x + 3];
      const maskLevel = (adjacent & MASK_BITS ? adjacentLevels : isolatedLevels)[sum & MASK_BITS];
      const borderLevel = (adjacent >> BORDER_SHIFT ? adjacentLevels : isolatedLevels)[sum >> BORDER_SHIFT];
      field[row * (columnCount + 1) + x] = maskLevel < -borderLevel ? maskLevel : -borderLevel;
    }
  }
  return field;
}

/** Divides `field` by its slope, which gives the line a uniform width. The outermost vertices are always outside. */
function normalizeField({ columnCount, rowCount }, field) {
  const stride = columnCount + 1;
  const distance = new Float32Array(field.length).fill(-1);
  for (let row = 1; row < rowCount; row++) {
    for (let index = row * stride + 1; index < row * stride + columnCount; index++) {
      const rowStep = field[index + stride] - field[index - stride];
      const columnStep = field[index + 1] - field[index - 1];
      distance[index] = field[index] / Math.sqrt((rowStep * rowStep + columnStep * columnStep) / 4 + MIN_SLOPE * MIN_SLOPE);
    }
  }
  return distance;
}
