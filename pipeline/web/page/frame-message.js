// Decodes the messages of `pipeline/web/frame_message.py`.

/** Returns the message's header, with its binary `parts`. */
export function parseMessage(buffer) {
  let offset = 4 + new DataView(buffer).getUint32(0);
  const header = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, offset - 4)));
  const parts = header.lengths.map((length) => {
    offset += length;
    return new Uint8Array(buffer, offset - length, length);
  });
  return { ...header, parts };
}

/**
 * Resolves to the fields of the message's frame, with the bitmap `source`. A frame that has a view also gets the
 * bitmap `processed`, and `ranks`, which has a byte for each pixel of the source or is empty.
 */
export async function decodeFrame({ frame, parts: [sourceFile, processedFile, ranks] }) {
  const decodeImage = (file) => file && createImageBitmap(new Blob([file]));
  const [source, processed] = await Promise.all([decodeImage(sourceFile), decodeImage(processedFile)]);
  return { ...frame, source, processed, ranks };
}

export function releaseFrame(frame) {
  frame?.source.close();
  frame?.processed?.close();
}
