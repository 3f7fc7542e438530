"""The tables and stills that review exports."""

import math
from collections.abc import Iterator
from zipfile import ZipFile

import numpy as np

from pipeline.review.bands import Band
from pipeline.review.bookmark import Bookmark
from pipeline.review.bookmarks import BookmarkList
from pipeline.review.landmarks import LANDMARK_LABELS
from pipeline.review.study import Study
from stages.core.rendered_frame import RenderedFrame
from stages.media.writers.tags import Tags, encode_image
from stages.utils.csv_writer import encode_csv_file

BOOKMARK_COLUMNS = (
    *("recording", "frame", "seconds", "masked_area", "status", "note", "reason"),
    *("file", "landmark", "alpha", "failure_db", "conflicting_notes"),
)


def encode_bookmark_table(study: Study, bookmarks: BookmarkList) -> bytes:
    """Return a CSV file with a row for each bookmark. An orphan has no `frame` or `seconds`."""

    def build_row(bookmark: Bookmark, index: int | None) -> list[object]:
        file_name = bookmark.file.name if bookmark.file else ""
        if index is not None and study.file_names:
            file_name = study.file_names[index]
        return [
            study.name,
            index,
            None if index is None else study.get_seconds(index, bookmark.seconds),
            bookmark.masked,
            bookmark.status,
            bookmark.note,
            bookmark.reason,
            file_name,
            LANDMARK_LABELS[bookmark.landmark] if bookmark.landmark else "",
            bookmark.alpha,
            bookmark.failure_db,
            "\n\n".join(bookmark.conflicts),
        ]

    rows = [build_row(bookmark, index) for index, bookmark in bookmarks.by_frame.items()]
    orphan_rows = [build_row(bookmark, None) for bookmark in bookmarks.orphans]
    return encode_csv_file([BOOKMARK_COLUMNS, *rows, *orphan_rows])


def encode_frame_table(study: Study, bands: list[Band]) -> bytes:
    """Return a CSV file with a row for each frame, and a column for each of the score `bands`."""
    score_bands = [band for band in bands if band.kind == "score"]
    timestamps = next(band for band in bands if band.key == "seconds").get_values()
    columns = [_round_values(band.get_values(), "{:.6g}") for band in score_bands]

    def iter_rows() -> Iterator[list[object]]:
        yield ["frame", "seconds", "file", *(band.column_name for band in score_bands)]
        for index, (timestamp, *cells) in enumerate(
            zip(_round_values(timestamps, "{:.3f}"), *columns, strict=True)
        ):
            file_name = study.file_names[index] if study.file_names else ""
            yield [index, study.get_seconds(index, timestamp), file_name, *cells]

    return encode_csv_file(iter_rows())


def add_stills(archive: ZipFile, processed: RenderedFrame) -> None:
    """Write the result, the source and any mask of `processed` to `archive`, as PNG."""
    images = {"": processed.result.frame, "-source": processed.source}
    if (mask := processed.result.mask) is not None:
        images["-mask"] = mask * np.uint8(255)
    for name_suffix, image in images.items():
        tags = Tags() if name_suffix else Tags.from_frame(processed)
        file = encode_image(image, tags, processed.pixel_aspect)
        archive.writestr(f"{processed.index:06d}{name_suffix}.png", file)


def _round_values(values: np.ndarray, number_format: str) -> list[float | None]:
    """Round away the digits that float32 adds. NaN becomes None."""
    return [
        None if math.isnan(value) else float(number_format.format(value))
        for value in values.tolist()
    ]
