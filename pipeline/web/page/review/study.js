// The facts about the study, which do not change while the page is loaded.
import { onConnectionChange, sendRequest } from "../connection.js";

const RETRY_INTERVAL_MS = 2000;

async function loadStudy() {
  let resolveDelay;
  onConnectionChange((state) => state === "connected" && resolveDelay?.());
  for (;;) {
    try {
      const response = await sendRequest("study");
      return await response.json();
    } catch {
      // The connection's banner says what is wrong.
      await new Promise((resolve) => {
        resolveDelay = resolve;
        setTimeout(resolve, RETRY_INTERVAL_MS);
      });
    }
  }
}

export const study = await loadStudy();
export const lastIndex = study.count - 1;
export const getFileName = (index) => study.file_names?.[index] ?? null;
