// The side panel and its tabs. In a narrow window it is a drawer.
import { $, createElement } from "./dom.js";

const narrowWindow = matchMedia("(max-width: 900px)");

/** Adds a tab before "Display", and returns its content element. The first one added is selected. */
export function addPanelTab(id, title) {
  const content = createElement("div", { id, role: "tabpanel" });
  const tab = createElement("button", { role: "tab" }, title);
  tab.setAttribute("aria-controls", id);
  $("tabs").lastElementChild.before(tab);
  $("display").before(content);
  selectTab($("tabs").firstElementChild);
  return content;
}

/** Selects the tab whose content has this `id`, and opens the panel. */
export function showPanelTab(id) {
  selectTab($("tabs").querySelector(`[aria-controls="${id}"]`));
  setPanelOpen(true);
}

export const isPanelOpen = () => document.body.dataset.panel === "open";

export function setPanelOpen(isOpen) {
  document.body.dataset.panel = isOpen ? "open" : "closed";
  $("panel-toggle").ariaExpanded = isOpen;
}

function selectTab(selectedTab) {
  for (const tab of $("tabs").children) {
    tab.ariaSelected = tab === selectedTab;
    $(tab.getAttribute("aria-controls")).hidden = tab !== selectedTab;
  }
}

$("tabs").onclick = ({ target }) => target.role === "tab" && selectTab(target);
$("panel-toggle").onclick = () => setPanelOpen(!isPanelOpen());
narrowWindow.onchange = () => setPanelOpen(!narrowWindow.matches);
setPanelOpen(!narrowWindow.matches);
