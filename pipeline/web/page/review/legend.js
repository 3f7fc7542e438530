// The side panel's explanation of each band, with a switch that shows or hides it.
import { $, createElement, renderList, setText } from "../dom.js";
import { bandEvents, getBandColor, isBandVisible, listBands, setBandVisible } from "./bands.js";
import { formatCount } from "./format.js";
import { study } from "./study.js";

function createEntry(band) {
  const toggle = createElement("input", { type: "checkbox", role: "switch", checked: isBandVisible(band) });
  toggle.onchange = () => setBandVisible(band, toggle.checked);
  const label = createElement("label", { className: "field" }, createElement("span", { textContent: band.label }), toggle);
  label.style.setProperty("--band", getBandColor(band));
  const entry = createElement("li", {}, label, createElement("p", { className: "small", textContent: band.description }));
  if (band.error) entry.append(createElement("p", { className: "small warning", textContent: `Some frames are missing: ${band.error}.` }));
  return entry;
}

bandEvents.addEventListener("change", () => {
  renderList($("legend"), listBands().map(({ key, label, description, error }) => ({ key, label, description, error })), createEntry);
});
setText("study-facts", `${formatCount(study.count, "frame")}, numbered from 0. ${study.clock}`);
