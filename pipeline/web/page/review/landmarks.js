// Setting the anatomical landmarks, and showing the transit times between them.
import { $, createElement } from "../dom.js";
import { registerShortcut } from "../shortcuts.js";
import { showToast } from "../toasts.js";
import { getSeconds } from "./bands.js";
import { holdPointedFrame } from "./bookmark-list.js";
import { bookmarkEvents, editBookmark, listBookmarks, store } from "./bookmark-store.js";
import { formatTime } from "./format.js";
import { jumpToFrame } from "./player.js";
import { study } from "./study.js";

const rowsByLandmark = new Map();

const findLandmark = (landmark) => listBookmarks().find((bookmark) => bookmark.landmark === landmark);

function setLandmark(landmark) {
  const frame = holdPointedFrame();
  if (frame === null) return;
  editBookmark(frame, { landmark });
  showToast(`${study.landmark_labels[landmark]}: frame ${frame}.`);
}

/** Sets the landmark that follows the last one that is set. */
function setNextLandmark() {
  const landmarks = [...rowsByLandmark.keys()];
  const next = landmarks[landmarks.findLastIndex(findLandmark) + 1];
  if (next) setLandmark(next);
  else showToast("The last landmark is set. Change any of them in the Study tab.");
}

function showLandmarks() {
  const bookmarks = listBookmarks();
  for (const [landmark, { openButton, position, clearButton }] of rowsByLandmark) {
    const bookmark = bookmarks.find((candidate) => candidate.landmark === landmark);
    position.textContent = bookmark ? `Frame ${bookmark.frame} · ${formatTime(getSeconds(bookmark.frame, bookmark.seconds), 0)}` : "Not set";
    openButton.disabled = !bookmark;
    clearButton.hidden = !bookmark;
  }
  $("transits").replaceChildren(...store.transits.flatMap(({ label, seconds, problem }) => [
    createElement("dt", { textContent: label }),
    createElement("dd", problem ? { textContent: problem, className: "small warning" } : { textContent: formatTime(seconds, 0) }),
  ]));
}

for (const [landmark, label] of Object.entries(study.landmark_labels)) {
  const position = createElement("span", { className: "small" });
  const openButton = createElement("button", { className: "open" }, createElement("b", { textContent: label }), position);
  const clearButton = createElement("button", { className: "quiet", textContent: "×", ariaLabel: `Clear ${label}` });
  const setButton = createElement("button", { textContent: "Set", ariaLabel: `Set ${label}`, title: "Set it at the frame on screen" });
  openButton.onclick = () => jumpToFrame(findLandmark(landmark).frame, "single");
  clearButton.onclick = () => editBookmark(findLandmark(landmark).frame, { landmark: "" });
  setButton.onclick = () => setLandmark(landmark);
  rowsByLandmark.set(landmark, { openButton, position, clearButton });
  $("landmarks").append(createElement("li", {}, openButton, clearButton, setButton));
}
bookmarkEvents.addEventListener("change", showLandmarks);
registerShortcut({ keys: ["l"], description: "Set the next landmark", handler: setNextLandmark });
showLandmarks();
