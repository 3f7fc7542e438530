// The keyboard shortcuts, and their list in the help dialog.
import { $, createElement } from "./dom.js";

const TEXT_FIELDS = "textarea, input:not([type=checkbox], [type=radio], [type=range], [type=button], [type=file])";
const NAVIGATION_KEYS = ["arrowleft", "arrowright", "arrowup", "arrowdown", "pageup", "pagedown", "home", "end"];
const KEY_NAMES = {
  " ": "Space", arrowleft: "←", arrowright: "→", arrowup: "↑", arrowdown: "↓", pageup: "Page Up", pagedown: "Page Down",
  escape: "Esc", "-": "−",
};

const shortcutsByKey = new Map();
const listsByGroup = new Map();
let clickedControl = null;

/**
 * Binds `keys`, each a lower-case `event.key` with "shift+" before a letter or a named key, to `handler(event)`.
 * Auto-repeat is ignored unless `repeats`. A shortcut without a `description` is not listed.
 */
export function registerShortcut({ keys, description, handler, group = "Review", repeats = false }) {
  for (const key of keys) shortcutsByKey.set(key, { handler, repeats });
  if (!description) return;
  if (!listsByGroup.has(group)) {
    listsByGroup.set(group, createElement("dl"));
    $("shortcuts").append(createElement("div", {}, createElement("h3", {}, group), listsByGroup.get(group)));
  }
  const keyElements = keys.map((key) => createElement("kbd", {}, formatKey(key)));
  listsByGroup.get(group).append(createElement("dt", {}, ...keyElements), createElement("dd", {}, description));
}

function formatKey(key) {
  if (key.startsWith("shift+")) return `Shift ${formatKey(key.slice("shift+".length))}`;
  return KEY_NAMES[key] ?? key[0].toUpperCase() + key.slice(1);
}

function getKey(event) {
  const key = event.key.toLowerCase();
  // For other characters, the need for Shift depends on the keyboard layout.
  return event.shiftKey && /^[a-z]/.test(key) ? `shift+${key}` : key;
}

/** Returns whether `control` handles `key` itself. A clicked one leaves all keys to the page. */
function isControlKey(control, key) {
  if (control.matches(TEXT_FIELDS)) return true;
  if (control === clickedControl) return false;
  if (control.matches("select, input[type=range], input[type=radio]") && NAVIGATION_KEYS.includes(key)) return true;
  return control.matches("button, input, select, summary, a") && [" ", "enter"].includes(key);
}

addEventListener("pointerdown", ({ target }) => {
  clickedControl = target.closest("button, input, select, summary") ?? target.closest("label")?.control;
}, { capture: true });

addEventListener("keydown", (event) => {
  if (!event.key || event.defaultPrevented || event.isComposing) return;
  const key = getKey(event);
  if (event.key === "Tab") clickedControl = null;
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.target instanceof Element && isControlKey(event.target, key)) {
    if (key === "escape") event.target.blur();
    return;
  }
  const shortcut = shortcutsByKey.get(key);
  if (!shortcut) return;
  event.preventDefault();
  if (!event.repeat || shortcut.repeats) shortcut.handler(event);
});
