// The frames with the highest values of a band.
import { $, setText } from "../dom.js";
import { registerShortcut } from "../shortcuts.js";
import { bandEvents, getSelectedBand, listScoreBands, selectBand } from "./bands.js";
import { bookmarkEvents, hasBookmark } from "./bookmark-store.js";
import { formatValue } from "./format.js";
import { jumpToFrame, pausePlayback, playerEvents } from "./player.js";
import { preferences } from "./preferences.js";
import { getNeighborDistance, rankFrames } from "./ranking.js";
import { coalesceCalls } from "./scheduling.js";
import { study } from "./study.js";
import { loadThumbnails } from "./thumbnails.js";
import { Tile } from "./tile.js";

const container = $("top-tiles");
const visitedIndices = new Set();
let tilesByIndex = new Map();
let rankedBand = null;
let scrollTop = 0;
let isMoveRequested = false;

const isGridOpen = () => !$("top-grid").hidden;

/** Loads one image at a time, those in view first, as each can cost a seek. */
const loadImages = coalesceCalls(async () => {
  while (isGridOpen()) {
    const pendingTiles = [...tilesByIndex.values()].filter((tile) => !tile.isLoaded);
    const isInView = ({ element }) => element.offsetTop + element.offsetHeight > container.scrollTop;
    const tile = pendingTiles.find(isInView) ?? pendingTiles[0];
    if (!tile) return;
    const [blob] = await loadThumbnails([tile.index], "random");
    await tile.loadImage(tile.index, blob);
  }
});

function rankTiles() {
  const band = getSelectedBand();
  if (!band) return;
  rankedBand = band;
  $("top-band").replaceChildren(...listScoreBands().map(({ label, key }) => new Option(label, key)));
  $("top-band").value = band.key;
  const minDistance = $("top-spread").checked ? getNeighborDistance(study.count) : 0;
  const indices = rankFrames(band.values, Number($("top-count").value), minDistance);
  if ($("top-order").value === "time") indices.sort((first, second) => first - second);
  const previousTiles = tilesByIndex;
  tilesByIndex = new Map(indices.map((index) => [index, previousTiles.get(index) ?? new Tile(openFrame)]));
  for (const [index, tile] of tilesByIndex) {
    tile.setFrame(index, `${index} · ${formatValue(band, band.values[index])}`);
    tile.setBookmarked(hasBookmark(index));
    tile.element.classList.toggle("visited", visitedIndices.has(index));
  }
  container.replaceChildren(...[...tilesByIndex.values()].map(({ element }) => element));
  const progressNote = band.progress < 1 ? `Only ${Math.floor(100 * band.progress)}% of this band had been analysed. ` : "";
  const spreadNote = minDistance ? ` Frames within ${minDistance} of a higher one are left out.` : "";
  setText("top-note", `${progressNote}Source frames. ${band.description}${spreadNote}`);
  $("top-refresh").hidden = band.progress === 1;
  loadImages();
}

function openFrame(index) {
  visitedIndices.add(index);
  jumpToFrame(index, "single");
}

function setGridOpen(isOpen) {
  if (isOpen) pausePlayback();
  isMoveRequested = false;
  if (isGridOpen()) scrollTop = container.scrollTop;
  const isMosaic = preferences.layout !== "single";
  $("top-grid").hidden = !isOpen;
  $("mosaic").hidden = isOpen || !isMosaic;
  $("cover").hidden = !isOpen && !isMosaic;
  $("top").ariaPressed = isOpen;
  if (!isOpen) return;
  rankTiles();
  container.scrollTop = scrollTop;
}

$("top").onclick = () => setGridOpen(!isGridOpen());
$("top-close").onclick = () => setGridOpen(false);
$("top-refresh").onclick = rankTiles;
$("top-band").onchange = ({ target }) => selectBand(target.value);
for (const id of ["top-count", "top-order", "top-spread"]) $(id).onchange = rankTiles;
// Tiles must not move under the pointer while a pass runs, so new values wait until it ends.
bandEvents.addEventListener("change", () => {
  const band = getSelectedBand();
  if (isGridOpen() && band !== rankedBand && (band.key !== rankedBand?.key || band.progress === 1)) rankTiles();
});
bookmarkEvents.addEventListener("change", () => tilesByIndex.forEach((tile) => tile.setBookmarked(hasBookmark(tile.index))));
// What covers the picture stays until the requested frames are there, so no stale frame shows.
playerEvents.addEventListener("request", () => { isMoveRequested = true; });
playerEvents.addEventListener("move", () => isMoveRequested && setGridOpen(false));
registerShortcut({ keys: ["t"], description: "Grid of the highest frames", handler: () => $("top").click() });
setGridOpen(false);
