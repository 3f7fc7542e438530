// The Frame box. It follows playback until a number is typed, and passes other keys to the page.
import { $, setText } from "../dom.js";
import { registerShortcut } from "../shortcuts.js";
import { showError } from "../toasts.js";
import { formatCount } from "./format.js";
import { getCurrentIndex, jumpToFrame, playerEvents } from "./player.js";
import { lastIndex, study } from "./study.js";

const CARET_KEYS = ["ArrowLeft", "ArrowRight", "Home", "End"];
const FIELD_KEYS = ["Backspace", "Delete", "Tab", "Shift", "Control", "Alt", "Meta", "Unidentified", "Process", ",", "."];
const box = $("index");
let isEdited = false;

function showIndex() {
  if (isEdited) return;
  box.value = getCurrentIndex();
  if (document.activeElement === box) box.select();
}

function commitIndex() {
  if (!isEdited) return;
  isEdited = false;
  const digits = box.value.normalize("NFKC").trim().replace(/[\s,.](?=\d{3}(\D|$))/g, "");
  if (/^\d+$/.test(digits) && Number(digits) <= lastIndex) jumpToFrame(Number(digits));
  else if (digits) showError(`There is no frame ${digits}. Frames are numbered from 0 to ${lastIndex}.`);
  showIndex();
}

box.oninput = () => { isEdited = true; };
box.onfocus = () => box.select();
box.onblur = commitIndex;
box.onkeydown = (event) => {
  const isForField = /^\d$/.test(event.key) || FIELD_KEYS.includes(event.key) || (isEdited && CARET_KEYS.includes(event.key));
  if (isForField || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  event.stopPropagation();
  if (event.key === "Escape") isEdited = false;
  box.blur();
  showIndex();
  if (event.key !== "Enter" && event.key !== "Escape") document.body.dispatchEvent(new KeyboardEvent("keydown", event));
};

setText("frame-range", `0 to ${lastIndex}`);
$("frame-range").title = `${formatCount(study.count, "frame")}, numbered from 0`;
playerEvents.addEventListener("move", showIndex);
registerShortcut({ keys: ["g"], description: "Go to a frame", handler: () => box.focus() });
showIndex();
