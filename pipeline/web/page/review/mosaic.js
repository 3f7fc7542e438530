// Pages of consecutive source frames: 2x2, or as many as fit.
import { $, clamp } from "../dom.js";
import { bookmarkEvents, hasBookmark } from "./bookmark-store.js";
import { loadThumbnails } from "./thumbnails.js";
import { Tile, decodeThumbnail } from "./tile.js";

const MAX_COLUMN_COUNT = 8;
const MIN_TILE_HEIGHT = 150;
const container = $("mosaic-tiles");
const tiles = [];
let imageAspect = 1;

/** Dispatches "open" with a tile's frame index as its `detail`. */
export const mosaicEvents = new EventTarget();

/** Returns [columns, rows] for `layout`, which is "quad" or "mosaic". */
export function getGridShape(layout) {
  if (layout === "quad") return [2, 2];
  const { clientWidth, clientHeight } = $("cover").parentElement;
  const rowCount = clamp(Math.floor(clientHeight / MIN_TILE_HEIGHT), 3, 4);
  return [clamp(Math.round(clientWidth / (clientHeight / rowCount * imageAspect)), 3, MAX_COLUMN_COUNT), rowCount];
}

/** Paints all of `indices` at once, and resolves to true, unless `signal` aborts it first. */
export async function showMosaicPage(indices, [columnCount, rowCount], signal) {
  const bitmaps = await Promise.all((await loadThumbnails(indices, "sequential")).map(decodeThumbnail));
  if (signal.aborted) {
    for (const bitmap of bitmaps) bitmap?.close();
    return false;
  }
  const sample = bitmaps.find(Boolean);
  if (sample) imageAspect = sample.width / sample.height;
  container.style.setProperty("--columns", columnCount);
  container.style.setProperty("--rows", rowCount);
  container.style.setProperty("--aspect", imageAspect);
  while (tiles.length > indices.length) tiles.pop().element.remove();
  while (tiles.length < indices.length) {
    tiles.push(new Tile((index) => mosaicEvents.dispatchEvent(new CustomEvent("open", { detail: index }))));
    container.append(tiles.at(-1).element);
  }
  indices.forEach((index, position) => {
    const skippedCount = position ? index - indices[position - 1] - 1 : 0;
    tiles[position].setFrame(index, skippedCount ? `${index} · ${skippedCount} skipped` : String(index));
    tiles[position].setImage(bitmaps[position]);
  });
  markBookmarks();
  return true;
}

function markBookmarks() {
  for (const tile of tiles) tile.setBookmarked(hasBookmark(tile.index));
}

bookmarkEvents.addEventListener("change", markBookmarks);
