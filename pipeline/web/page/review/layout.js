// Puts the review page's markup into the shell's slots.
import { $, loadMarkup, loadStylesheet } from "../dom.js";
import { addPanelTab } from "../panel.js";

export async function insertMarkup() {
  const [markup] = await Promise.all([loadMarkup("review/review.html"), loadStylesheet("review/review.css")]);
  for (const part of [...markup.children]) {
    const { slot, tab } = part.dataset;
    const parent = tab ? addPanelTab(slot, tab) : $(slot) ?? document.body;
    parent.append(...part.children);
  }
}
