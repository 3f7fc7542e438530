// Downloads of the report, the tables and the stills.
import { getChoicesQuery } from "../choices.js";
import { sendRequest } from "../connection.js";
import { $, saveBlob } from "../dom.js";
import { showError, showToast } from "../toasts.js";
import { listScoreBands } from "./bands.js";
import { synchronizeBookmarks } from "./bookmark-store.js";

const EXPORTS = {
  "report": ["report", "report.html"],
  "csv": ["bookmarks", "bookmarks.csv"],
  "stills": ["stills", "bookmarks.zip"],
  "frames-csv": ["frames", "frames.csv"],
};

async function downloadExport(button, route, fileName) {
  if (button.ariaBusy === "true") return;
  button.ariaBusy = true;
  try {
    const isSaved = await synchronizeBookmarks();
    const isIncomplete = route === "frames" && listScoreBands().some((band) => band.progress < 1);
    const response = await sendRequest(`exports/${route}?${getChoicesQuery()}`);
    saveBlob(await response.blob(), fileName);
    if (!isSaved) showError(`Saved ${fileName}, without the notes that could not be stored.`);
    else showToast(`Saved ${fileName}.${isIncomplete ? " Frames that are not analysed yet have empty cells." : ""}`);
  } catch (error) {
    showError(error.message);
  } finally {
    button.ariaBusy = false;
  }
}

for (const [id, [route, fileName]] of Object.entries(EXPORTS)) $(id).onclick = () => downloadExport($(id), route, fileName);
