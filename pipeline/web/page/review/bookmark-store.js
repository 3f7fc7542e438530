// The bookmarks as the server has them, and this page's edits until the server has those too.
import { getChoicesQuery } from "../choices.js";
import { isConnected, sendRequest } from "../connection.js";
import { listStoredDrafts, onDraftsTaken, readTabDrafts, storeOrphanedDrafts, storeDrafts } from "./draft-storage.js";
import { getFileName, study } from "./study.js";

const MAX_REPLACED_COUNT = 8;

/** Dispatches "change" when a bookmark, a draft or the error changes. */
export const bookmarkEvents = new EventTarget();
export const store = { revision: "", orphans: [], transits: [], error: "" };
let savedByFrame = new Map();
/**
 * Unsaved edits, oldest first: `{frame, file, edit}`, where `edit` is the server's `BookmarkEdit`.
 * The server replaces only the versions of a note that an edit names, so none is overwritten unseen.
 */
let drafts = [];
let requestQueue = Promise.resolve();

const notifyChange = () => bookmarkEvents.dispatchEvent(new Event("change"));
const isSameShape = (first, second) => String([first.kind, first.start, first.end]) === String([second.kind, second.start, second.end]);

export const hasBookmark = (frame) => savedByFrame.has(frame) || drafts.some((draft) => draft.frame === frame);
export const hasDrafts = () => drafts.length > 0;

/** Returns the bookmark of `frame` as it will be once its drafts are saved, or null. */
export function getBookmark(frame) {
  if (!hasBookmark(frame)) return null;
  const { note = "", conflicts = [], ...saved } = savedByFrame.get(frame) ?? {};
  const bookmark = { frame, seconds: null, shapes: [], landmark: null, ...saved, versions: [note, ...conflicts] };
  for (const { frame: draftFrame, edit } of drafts) {
    if (edit.landmark && edit.landmark === bookmark.landmark) bookmark.landmark = null;
    if (draftFrame !== frame) continue;
    bookmark.isUnsaved = true;
    if (edit.landmark !== undefined) bookmark.landmark = edit.landmark || null;
    if (edit.note !== undefined) {
      bookmark.versions = [...bookmark.versions.map((version) => edit.replaces.includes(version) ? edit.note : version), edit.note];
      bookmark.draftNote = edit.note;
    }
    const isRemoved = (shape) => edit.remove_shapes?.some((removed) => isSameShape(shape, removed));
    bookmark.shapes = [...bookmark.shapes, ...edit.add_shapes ?? []].filter((shape) => !isRemoved(shape));
  }
  bookmark.versions = [...new Set(bookmark.versions)].filter(Boolean);
  return bookmark;
}

export function listBookmarks() {
  const frames = new Set([...savedByFrame.keys(), ...drafts.map(({ frame }) => frame)]);
  return [...frames].sort((first, second) => first - second).map(getBookmark);
}

/** Creates or edits the bookmark of `frame`. The edit shows at once, and is saved when it can be. */
export function editBookmark(frame, edit = {}) {
  const previous = drafts.at(-1);
  const continuesNote = previous?.frame === frame && previous.edit.note !== undefined && edit.replaces?.includes(previous.edit.note);
  if (continuesNote && !previous.isSent && previous.edit.replaces.length < MAX_REPLACED_COUNT) {
    // The server never saw the previous text, so keystrokes accumulate in one draft.
    const otherVersions = edit.replaces.filter((version) => version !== previous.edit.note);
    previous.edit = { note: edit.note, replaces: [...previous.edit.replaces, ...otherVersions] };
  } else {
    drafts.push({ frame, file: getFileName(frame), edit });
  }
  storeDrafts(drafts);
  notifyChange();
  if (isConnected()) synchronizeBookmarks();
}

/** Removes the bookmark of `frame`. Rejects if another page has changed it since this call. */
export function removeBookmark(frame) {
  const describeContent = ({ versions, shapes, landmark }) => JSON.stringify([versions, shapes.length, landmark]);
  const seen = getBookmark(frame);
  return enqueueRequest(async () => {
    const current = getBookmark(frame);
    if (!current) return;
    // This page's own drafts may have changed the revision meanwhile, but not the content.
    const revision = seen && describeContent(seen) === describeContent(current) ? current.revision : "";
    const hadDrafts = drafts.some((draft) => draft.frame === frame);
    drafts = drafts.filter((draft) => draft.frame !== frame);
    storeDrafts(drafts);
    if (hadDrafts) notifyChange();
    if (savedByFrame.has(frame)) applyListing(await requestListing(`bookmarks/${frame}?revision=${revision}&`, { method: "DELETE" }));
  });
}

/** Sends the drafts, and fetches other pages' changes. Resolves to whether everything is saved. */
export function synchronizeBookmarks({ refreshes = false } = {}) {
  return enqueueRequest(async () => {
    let errorMessage = "";
    try {
      errorMessage = await sendDrafts();
      if (refreshes) applyListing(await requestListing(`bookmarks?known=${store.revision}&`));
    } catch (error) {
      errorMessage = isConnected() ? error.message : "";
    }
    if (errorMessage !== store.error) {
      store.error = errorMessage;
      notifyChange();
    }
    return !hasDrafts();
  });
}

/** Resolves to the first refusal's message, or to "". A refused draft holds back only its own frame. */
async function sendDrafts() {
  const errorsByFrame = new Map();
  for (const draft of [...drafts]) {
    if (errorsByFrame.has(draft.frame) || !drafts.includes(draft)) continue;
    // A request that fails may still have been applied, so this draft must not change any more.
    draft.isSent = true;
    storeDrafts(drafts);
    try {
      const listing = await requestListing(`bookmarks/${draft.frame}?${getChoicesQuery()}&`, { method: "PATCH", body: draft.edit });
      drafts = drafts.filter((other) => other !== draft);
      storeDrafts(drafts);
      applyListing(listing);
    } catch (error) {
      if (error.status !== 400) throw error;
      errorsByFrame.set(draft.frame, error.message);
    }
  }
  return [...errorsByFrame.values()][0] ?? "";
}

/** Serializes requests, so that a stale response cannot revert a newer one. */
function enqueueRequest(task) {
  const result = requestQueue.then(task);
  requestQueue = result.catch(() => {});
  return result;
}

async function requestListing(pathPrefix, options) {
  const response = await sendRequest(`${pathPrefix}study=${study.content_key}`, options);
  return response.json();
}

function applyListing({ revision, bookmarks, orphans, transits }) {
  if (!bookmarks) return;
  savedByFrame = new Map(bookmarks.map((bookmark) => [bookmark.frame, bookmark]));
  Object.assign(store, { revision, orphans, transits });
  notifyChange();
}

/** Returns `draft` with the index that its frame now has, or null if its file has gone. */
function locateDraft(draft) {
  const hasSameIndex = draft.file === getFileName(draft.frame);
  const frame = hasSameIndex ? draft.frame : study.file_names?.indexOf(draft.file) ?? -1;
  return frame < 0 ? null : { ...draft, frame };
}

/** Takes over the drafts for this study that earlier pages could not save. */
async function adoptDrafts() {
  const tabDrafts = await readTabDrafts();
  const entries = listStoredDrafts().filter((entry) => entry.id === study.id);
  const foundDrafts = [...entries.flatMap((entry) => entry.drafts), ...tabDrafts];
  drafts = foundDrafts.map(locateDraft).filter(Boolean);
  storeDrafts(drafts);
  storeOrphanedDrafts(foundDrafts.filter((draft) => !locateDraft(draft)));
  for (const entry of entries) entry.remove();
}

await adoptDrafts();
onDraftsTaken(() => {
  if (isConnected()) return;
  drafts = [];
  storeDrafts(drafts);
  notifyChange();
});
