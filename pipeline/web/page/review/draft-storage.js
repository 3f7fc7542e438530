// Keeping unsaved edits beyond this page: for a reload, another tab, and a command on another port.
import { listStorageKeys, readStorage, writeStorage } from "./storage.js";
import { study } from "./study.js";

const KEY_PREFIX = "drafts:";
const NAME_PREFIX = "endostream-drafts:";
const NONCE_LENGTH = 12;
const createKey = () => `${KEY_PREFIX}${crypto.getRandomValues(new Uint32Array(2)).join("-")}`;
const createEntry = (drafts) => drafts.length ? { id: study.id, name: study.name, drafts } : null;
const ownKey = createKey();
// Storage belongs to one port, but `window.name` follows the tab. Other sites can read that, so it
// is encrypted with a key that only this study gives. An insecure context has no `crypto.subtle`.
const cipherKey = await createCipherKey();
let writeCount = 0;

async function createCipherKey() {
  if (!crypto.subtle) return null;
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(study.id));
  return crypto.subtle.importKey("raw", digest, "AES-GCM", false, ["encrypt", "decrypt"]);
}

/** Stores this page's `drafts`, in place of those that it stored before. */
export async function storeDrafts(drafts) {
  const isStored = writeStorage("localStorage", ownKey, createEntry(drafts));
  writeCount += 1;
  const writeNumber = writeCount;
  let name = "";
  if (drafts.length && cipherKey) {
    const iv = crypto.getRandomValues(new Uint8Array(NONCE_LENGTH));
    const plaintext = new TextEncoder().encode(JSON.stringify({ drafts, storedAt: isStored ? location.origin : null }));
    const ciphertext = await crypto.subtle.encrypt({ name: "AES-GCM", iv }, cipherKey, plaintext);
    name = NAME_PREFIX + JSON.stringify([...iv, ...new Uint8Array(ciphertext)]);
  }
  if (writeNumber === writeCount) window.name = name;
}

/** Stores `drafts` that this page cannot save, for `listStoredDrafts`. */
export const storeOrphanedDrafts = (drafts) => writeStorage("localStorage", createKey(), createEntry(drafts));

/** Returns what other pages left in this origin's storage, each with a function that deletes it. */
export function listStoredDrafts() {
  return listStorageKeys("localStorage")
    .filter((key) => key.startsWith(KEY_PREFIX) && key !== ownKey)
    .map((key) => ({ ...readStorage("localStorage", key), remove: () => writeStorage("localStorage", key, null) }))
    .filter(({ drafts }) => Array.isArray(drafts));
}

/** Resolves to the drafts for this study that the tab's previous page left, unless the storage has them. */
export async function readTabDrafts() {
  try {
    const bytes = Uint8Array.from(JSON.parse(window.name.slice(NAME_PREFIX.length)));
    const algorithm = { name: "AES-GCM", iv: bytes.slice(0, NONCE_LENGTH) };
    const plaintext = await crypto.subtle.decrypt(algorithm, cipherKey, bytes.slice(NONCE_LENGTH));
    const { drafts, storedAt } = JSON.parse(new TextDecoder().decode(plaintext));
    return storedAt === location.origin ? [] : drafts;
  } catch {
    return []; // There are none, or they are for another study.
  }
}

/** Calls `listener` when another page has taken over the drafts that this one stored. */
export function onDraftsTaken(listener) {
  addEventListener("storage", (event) => event.key === ownKey && event.newValue === null && listener());
}
