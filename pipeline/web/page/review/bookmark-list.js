// The side panel's list of bookmarks, and notes that have no frame in this study.
import { isConnected, onConnectionChange } from "../connection.js";
import { $, createElement, setText } from "../dom.js";
import { showPanelTab } from "../panel.js";
import { registerShortcut } from "../shortcuts.js";
import { showToast } from "../toasts.js";
import { BookmarkRow } from "./bookmark-row.js";
import { bookmarkEvents, editBookmark, hasBookmark, hasDrafts, listBookmarks, store } from "./bookmark-store.js";
import { listStoredDrafts } from "./draft-storage.js";
import { getCurrentIndex, holdFrame, playerEvents } from "./player.js";

const OFFLINE_TEXT = "Not saved yet, but kept in this browser. Start the command again, and open its address in this tab.";
const list = $("bookmarks");
const rowsByFrame = new Map();
// These were left by earlier pages, for another study or for an image that has gone.
let orphanedEntries = listStoredDrafts();
let shownOrphans = null;

function showBookmarks() {
  const bookmarks = listBookmarks();
  for (const [frame, row] of rowsByFrame) {
    // Were a focused note removed, the next keystrokes would run as shortcuts.
    if (hasBookmark(frame) || row.noteInput === document.activeElement) continue;
    rowsByFrame.delete(frame);
    row.element.remove();
  }
  let previousElement = null;
  for (const bookmark of bookmarks) {
    if (!rowsByFrame.has(bookmark.frame)) {
      const row = new BookmarkRow(bookmark.frame);
      rowsByFrame.set(bookmark.frame, row);
      if (previousElement) previousElement.after(row.element);
      else list.prepend(row.element);
      row.element.ariaCurrent = bookmark.frame === getCurrentIndex();
    }
    rowsByFrame.get(bookmark.frame).update(bookmark);
    previousElement = rowsByFrame.get(bookmark.frame).element;
  }
  $("no-bookmarks").hidden = rowsByFrame.size > 0;
  showSaveState();
  if (shownOrphans !== store.orphans) showOrphans();
}

function showSaveState() {
  const errorText = store.error && (hasDrafts() ? `Not saved: ${store.error}` : store.error);
  setText("save-state", hasDrafts() && !isConnected() ? OFFLINE_TEXT : errorText);
}

function showOrphans() {
  shownOrphans = store.orphans;
  const createItem = (title, notes, ...children) => createElement(
    "li",
    {},
    createElement("b", { textContent: title }),
    ...notes.filter(Boolean).map((note) => createElement("p", { textContent: note, dir: "auto" })),
    ...children,
  );
  const orphanItems = store.orphans.map(({ file, frame, note, conflicts }) => createItem(file?.name ?? `Frame ${frame}`, [note, ...conflicts]));
  const draftItems = orphanedEntries.map((entry) => {
    const notesByLabel = new Map(entry.drafts.filter(({ edit }) => edit.note).map(({ file, frame, edit }) => [file ?? `Frame ${frame}`, edit.note]));
    const discardEntry = () => {
      if (!confirm("Discard these unsaved notes?")) return;
      entry.remove();
      orphanedEntries = orphanedEntries.filter((other) => other !== entry);
      showOrphans();
    };
    const notes = [...notesByLabel].map(([label, note]) => `${label}: ${note}`);
    return createItem(`Unsaved, for ${entry.name}`, notes, createElement("button", { textContent: "Discard", onclick: discardEntry }));
  });
  $("orphans").replaceChildren(...orphanItems, ...draftItems);
  $("orphan-section").hidden = !$("orphans").children.length;
}

function highlightCurrentRow() {
  list.querySelector("[aria-current=true]")?.setAttribute("aria-current", "false");
  const row = rowsByFrame.get(getCurrentIndex());
  if (!row) return;
  row.element.ariaCurrent = true;
  if (!list.contains(document.activeElement)) row.element.scrollIntoView({ block: "nearest" });
}

/** Returns the frame on screen. Among several, it is the focused or pointed one, or else that of `fallbackTile` or null. */
export function holdPointedFrame(fallbackTile = null) {
  const currentIndex = $("top-grid").hidden ? holdFrame() : null;
  if ($("cover").hidden) return currentIndex;
  const tile = $("cover").querySelector(".tile:focus-visible") ?? $("cover").querySelector(".tile:hover") ?? fallbackTile;
  if (!tile) showToast("Point at a frame, or open it, first.");
  return tile ? Number(tile.dataset.index) : null;
}

/** The note gets the focus before this returns, so that no keystroke can run as a shortcut. */
function addBookmark() {
  const firstTile = [...$("cover").querySelectorAll(".tile")].find((tile) => tile.checkVisibility());
  const frame = holdPointedFrame(firstTile);
  if (frame === null) return;
  if (!hasBookmark(frame)) editBookmark(frame);
  showPanelTab("bookmarks-tab");
  const { noteInput } = rowsByFrame.get(frame);
  noteInput.focus();
  noteInput.setSelectionRange(noteInput.value.length, noteInput.value.length);
}

$("mark").onclick = addBookmark;
list.addEventListener("focusout", () => setTimeout(showBookmarks));
bookmarkEvents.addEventListener("change", showBookmarks);
playerEvents.addEventListener("move", highlightCurrentRow);
onConnectionChange(showSaveState);
registerShortcut({ keys: ["n"], description: "Bookmark, and type a note", handler: addBookmark });
showBookmarks();
