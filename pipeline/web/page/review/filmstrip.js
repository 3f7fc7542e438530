// The source frames on either side of the current one.
import { $, createElement } from "../dom.js";
import { bookmarkEvents, hasBookmark } from "./bookmark-store.js";
import { getCurrentIndex, jumpToFrame, playerEvents } from "./player.js";
import { preferences, setPreferences } from "./preferences.js";
import { coalesceCalls } from "./scheduling.js";
import { lastIndex } from "./study.js";
import { loadThumbnails } from "./thumbnails.js";
import { Tile } from "./tile.js";

const TILE_PITCH = 62; // In CSS pixels.
const MAX_RADIUS = 15;
const strip = $("filmstrip");
let tilesByIndex = new Map();

const loadImages = coalesceCalls(async () => {
  const tiles = [...tilesByIndex.values()].filter((tile) => !tile.isLoaded);
  const blobs = await loadThumbnails(tiles.map(({ index }) => index), "sequential");
  await Promise.all(tiles.map((tile, position) => tile.loadImage(tile.index, blobs[position])));
});

function placeTiles() {
  const isVisible = preferences.hasFilmstrip && preferences.layout === "single";
  strip.hidden = !isVisible;
  $("show-filmstrip").checked = preferences.hasFilmstrip;
  const previousTiles = tilesByIndex;
  tilesByIndex = new Map();
  if (!isVisible) return;
  const radius = Math.min(MAX_RADIUS, Math.floor((strip.clientWidth / TILE_PITCH - 1) / 2));
  const current = getCurrentIndex();
  const elements = [];
  for (let index = current - radius; index <= current + radius; index += 1) {
    if (index < 0 || index > lastIndex) {
      elements.push(createElement("i"));
      continue;
    }
    const tile = previousTiles.get(index) ?? new Tile((tileIndex) => jumpToFrame(tileIndex));
    tile.setFrame(index);
    tile.setBookmarked(hasBookmark(index));
    tile.element.ariaCurrent = index === current;
    tile.element.tabIndex = -1;
    tilesByIndex.set(index, tile);
    elements.push(tile.element);
  }
  strip.replaceChildren(...elements);
}

function refreshStrip() {
  placeTiles();
  loadImages();
}

$("show-filmstrip").onchange = ({ target }) => {
  setPreferences({ hasFilmstrip: target.checked });
  refreshStrip();
};
playerEvents.addEventListener("move", placeTiles);
// Loading waits for the frame itself, with which it would compete for the CPU.
playerEvents.addEventListener("settle", loadImages);
bookmarkEvents.addEventListener("change", () => tilesByIndex.forEach((tile) => tile.setBookmarked(hasBookmark(tile.index))));
new ResizeObserver(refreshStrip).observe($("footer"));
placeTiles();
