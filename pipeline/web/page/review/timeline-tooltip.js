// The thumbnail and the values of the frame under the pointer.
import { $, clamp, createElement, setText } from "../dom.js";
import { getSeconds, isBandVisible, listScoreBands } from "./bands.js";
import { formatTime, formatValue } from "./format.js";
import { coalesceCalls } from "./scheduling.js";
import { getFileName } from "./study.js";
import { loadThumbnails } from "./thumbnails.js";
import { Tile } from "./tile.js";

const MARGIN = 8; // In CSS pixels.
const tooltip = $("timeline-tooltip");
const tile = new Tile(() => {});
tooltip.prepend(tile.element);

const loadImage = coalesceCalls(async () => {
  const { index } = tile;
  if (tile.isLoaded || tooltip.hidden) return;
  const [blob] = await loadThumbnails([index], "random");
  await tile.loadImage(index, blob);
});

/** Shows frame `index` above the timeline, centered at `clientX`. */
export function showTooltip(index, clientX) {
  tooltip.hidden = false;
  tile.setFrame(index, "Source");
  setText("tooltip-title", `Frame ${index} · ${formatTime(getSeconds(index))}`);
  setText("tooltip-file", getFileName(index) ?? "");
  $("tooltip-values").replaceChildren(...listScoreBands().filter(isBandVisible).flatMap((band) => [
    createElement("dt", { textContent: band.label }),
    createElement("dd", { textContent: formatValue(band, band.values[index]) }),
  ]));
  tooltip.style.left = `${clamp(clientX - tooltip.offsetWidth / 2, MARGIN, innerWidth - tooltip.offsetWidth - MARGIN)}px`;
  tooltip.style.bottom = `${innerHeight - $("timeline").getBoundingClientRect().top + MARGIN}px`;
  loadImage();
}

export function hideTooltip() {
  tooltip.hidden = true;
}
