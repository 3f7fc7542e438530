// Source frames as JPEG blobs, with a cache.
import { sendRequest } from "../connection.js";

const MAX_CACHED_COUNT = 600;
const blobsByIndex = new Map();

/**
 * Resolves to a blob for each of `indices`. That of a damaged frame is empty.
 * `access` is "sequential" for frames near the current one, or else "random".
 */
export function loadThumbnails(indices, access) {
  const missingIndices = indices.filter((index) => !blobsByIndex.has(index));
  if (missingIndices.length) {
    const request = fetchBlobs(missingIndices, access);
    missingIndices.forEach((index, position) => blobsByIndex.set(index, request.then((blobs) => blobs[position])));
    request.catch(() => missingIndices.forEach((index) => blobsByIndex.delete(index)));
  }
  const promises = indices.map((index) => {
    const promise = blobsByIndex.get(index);
    blobsByIndex.delete(index);
    blobsByIndex.set(index, promise);
    return promise;
  });
  while (blobsByIndex.size > MAX_CACHED_COUNT) blobsByIndex.delete(blobsByIndex.keys().next().value);
  return Promise.all(promises);
}

/** Forgets every image, since a restarted command may blank other regions. */
export const clearThumbnails = () => blobsByIndex.clear();

async function fetchBlobs(indices, access) {
  const response = await sendRequest(`thumbnails/${access}?frames=${indices}`);
  const content = await response.arrayBuffer();
  let offset = 0;
  return response.headers.get("Image-Lengths").split(",").map(Number).map((length) => {
    offset += length;
    return new Blob([content.slice(offset - length, offset)], { type: "image/jpeg" });
  });
}
