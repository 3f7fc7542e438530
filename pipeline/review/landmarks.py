"""Anatomical landmarks, and the transit times between them."""

from collections.abc import Iterable
from typing import NamedTuple

from pipeline.review.bookmark import Bookmark, Landmark
from pipeline.review.study import Study

LANDMARK_LABELS: dict[Landmark, str] = {
    "stomach": "First gastric image",
    "duodenum": "First duodenal image",
    "cecum": "First caecal image",
    "exit": "Last rectal image",
}
SEGMENTS: dict[str, tuple[Landmark, Landmark]] = {
    "Gastric transit": ("stomach", "duodenum"),
    "Small-bowel transit": ("duodenum", "cecum"),
    "Colonic transit": ("cecum", "exit"),
}


class Transit(NamedTuple):
    label: str
    frame_count: int
    seconds: float | None
    problem: str
    """Why `seconds` is None."""


def compute_transits(study: Study, bookmarks: Iterable[Bookmark]) -> list[Transit]:
    """Return the transit through each segment for which `bookmarks` has both landmarks."""
    by_landmark = {bookmark.landmark: bookmark for bookmark in bookmarks}
    transits = []
    for label, landmarks in SEGMENTS.items():
        first, last = map(by_landmark.get, landmarks)
        if not (first and last):
            continue
        start, end = (study.get_seconds(mark.frame, mark.seconds) for mark in (first, last))
        frame_count = last.frame - first.frame
        if frame_count < 0:
            transit = Transit(label, frame_count, None, "The landmarks are out of order.")
        elif not study.has_clock:
            problem = f"{frame_count:,} frames. Images have no clock, so give --capture-rate."
            transit = Transit(label, frame_count, None, problem)
        elif start is None or end is None:
            transit = Transit(label, frame_count, None, "A landmark is on a damaged frame.")
        else:
            transit = Transit(label, frame_count, end - start, "")
        transits.append(transit)
    return transits
