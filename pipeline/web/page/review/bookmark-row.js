import { $, createElement, renderList } from "../dom.js";
import { showError } from "../toasts.js";
import { getSeconds } from "./bands.js";
import { editBookmark, getBookmark, removeBookmark } from "./bookmark-store.js";
import { formatCount, formatTime } from "./format.js";
import { jumpToFrame } from "./player.js";
import { getFileName, study } from "./study.js";

/** One bookmark in the side panel: its note, and any conflicting versions of that. */
export class BookmarkRow {
  element = $("bookmark-template").content.firstElementChild.cloneNode(true);
  noteInput = this.element.querySelector("textarea");
  note = ""; // The version of the note that `noteInput` held before the latest keystroke.
  isCleared = false; // Whether typing has emptied `noteInput` since it got the focus.

  constructor(frame) {
    this.frame = frame;
    this.element.dataset.index = frame;
    this.find(".open").onclick = () => jumpToFrame(frame, "single");
    this.find(".remove").onclick = () => this.confirmRemoval();
    this.find(".clear-shapes").onclick = () => editBookmark(frame, { remove_shapes: getBookmark(frame).shapes });
    this.find(".file").textContent = getFileName(frame) ?? "";
    this.noteInput.maxLength = study.max_note_length;
    this.noteInput.oninput = () => {
      this.isCleared = !this.noteInput.value;
      this.replaceNote(this.noteInput.value.toWellFormed());
    };
    this.noteInput.onblur = () => { this.isCleared = false; };
    this.noteInput.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      this.noteInput.blur();
    };
  }

  find(selector) {
    return this.element.querySelector(selector);
  }

  /** Writes `note` over this row's version, and over `otherVersions`. */
  replaceNote(note, ...otherVersions) {
    const replaces = [this.note, ...otherVersions];
    this.note = note;
    editBookmark(this.frame, { note, replaces });
  }

  confirmRemoval() {
    const bookmark = getBookmark(this.frame);
    const hasContent = bookmark?.versions.length || bookmark?.shapes.length || bookmark?.landmark;
    if (hasContent && !confirm(`Remove the bookmark on frame ${this.frame}, with its note and marks?`)) return;
    removeBookmark(this.frame).catch((error) => showError(error.message));
  }

  update(bookmark) {
    const { versions, shapes, landmark } = bookmark;
    // If another version filled a cleared note, a held Backspace key would erase that too.
    const keepsNote = this.isCleared || versions.includes(this.note);
    this.note = bookmark.draftNote ?? (keepsNote ? this.note : versions[0] ?? "");
    // A text area turns every line ending into \n, and assigning its value moves the caret.
    if (this.noteInput.value.toWellFormed() !== this.note.replace(/\r\n?/g, "\n")) this.noteInput.value = this.note;
    this.element.toggleAttribute("data-unsaved", Boolean(bookmark.isUnsaved));
    this.setPartText(".open b", `Frame ${this.frame}`);
    this.setPartText(".open span", formatTime(getSeconds(this.frame, bookmark.seconds)));
    this.setPartText(".landmark", study.landmark_labels[landmark] ?? "");
    this.setPartText(".clear-shapes", shapes.length ? `Erase ${formatCount(shapes.length, "mark")}` : "");
    const conflicts = versions.filter((version) => version !== this.note);
    renderList(this.find(".conflicts"), conflicts, (version) => this.createConflict(version));
  }

  setPartText(selector, text) {
    const part = this.find(selector);
    if (part.textContent !== text) part.textContent = text;
  }

  createConflict(version) {
    const keepBoth = () => {
      const mergedNote = [this.note, version].filter(Boolean).join("\n");
      if (mergedNote.length > study.max_note_length) showError(`Together, the notes exceed ${study.max_note_length} characters.`);
      else this.replaceNote(mergedNote, version);
    };
    return createElement(
      "div",
      { className: "conflict", role: "alert" },
      createElement("strong", { textContent: "Another tab or session wrote:" }),
      createElement("p", { textContent: version, dir: "auto" }),
      createElement(
        "div",
        { className: "row" },
        createElement("button", { textContent: "Keep both", onclick: keepBoth }),
        createElement("button", { textContent: "Use this", onclick: () => this.replaceNote(version, version) }),
        createElement("button", { textContent: "Discard", onclick: () => this.replaceNote(this.note, version) }),
      ),
    );
  }
}
