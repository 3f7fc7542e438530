"""Rejection of inputs that endostream has drawn on."""

from collections.abc import Iterable
from pathlib import Path

from stages.media.writers.tags import read_tags
from stages.utils.errors import InputError


def reject_annotated_files(paths: Iterable[Path]) -> None:
    """Raise InputError if the tags of an image or a video declare an overlay or two panels.

    An overlay's sharp lines lower PSNR, and count as detail in the no-reference metrics.
    """
    for path in paths:
        tags = read_tags(path, all_frames=True)
        if tags and tags.side_by_side:
            raise InputError(
                f"{path} shows the input next to the result, and both would be scored; "
                "write it again with --no-overlay and without --side-by-side"
            )
        if tags and tags.overlay:
            raise InputError(
                f"{path} has a mask overlay or a label drawn on it, which would be scored too; "
                "write it again with --no-overlay"
            )
