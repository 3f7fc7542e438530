"""Adding text to an encoded PNG without encoding it again."""

import struct
import zlib

HEADER_BYTES = 33  # The signature and the IHDR chunk.


def build_text_chunk(keyword: str, text: str) -> bytes:
    """Return a complete tEXt chunk, with its length and checksum."""
    data = f"{keyword}\0{text}".encode("latin-1")
    body = b"tEXt" + data
    return struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))


def insert_chunk(png: bytes | memoryview, chunk: bytes) -> bytes:
    """Return a copy of `png` with `chunk` at the offset `HEADER_BYTES`."""
    content = memoryview(png)
    return b"".join((content[:HEADER_BYTES], chunk, content[HEADER_BYTES:]))
