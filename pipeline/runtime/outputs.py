"""Listing everything that a run writes and reads, for `reserve_outputs`."""

import sys
from collections.abc import Callable
from pathlib import Path

from pipeline.config.settings import FILE_SETTINGS, Settings
from pipeline.runtime.job import OutputPaths
from stages.encode.stage import create_writer
from stages.media.readers.base import Recording
from stages.media.readers.images import is_image
from stages.media.writers.frame_files import MAX_LIVE_FRAME_COUNT, FrameDirectory
from stages.media.writers.images import DirectoryWriter, ImageWriter
from stages.media.writers.source_files import get_source_lock_path
from stages.utils.errors import InputError
from stages.utils.outputs import Output, StandardOutput
from stages.utils.urls import PIPE, is_stream


def list_outputs(
    targets: OutputPaths, settings: Settings, recording: Recording | None
) -> list[Output]:
    """Return the files and directories that `targets` names. `recording` is None for a stream.

    Raises:
        InputError: A name is empty, or no writer can write the input to it.
    """
    if "" in (*targets.outputs, targets.masks, targets.csv, targets.report):
        raise InputError("a file name is empty")
    if targets.outputs.count(PIPE) > 1:
        raise InputError("standard output is named twice")
    get_end_index = _bind_end_index(settings, recording)
    is_one_image = bool(recording and len(recording.files) == 1 and is_image(recording.files[0]))
    outputs: list[Output] = []
    for name in targets.outputs:
        writer = create_writer(name)
        if isinstance(writer, ImageWriter) and not is_one_image:
            raise InputError(f"{name} can hold one frame; give a video file, or a folder as DIR/")
        if name == PIPE:
            if sys.stdout.isatty():
                raise InputError(
                    "- means standard output, but it is a terminal; pipe it to a player"
                )
            outputs.append(StandardOutput())
        elif isinstance(writer, DirectoryWriter):
            outputs.append(FrameDirectory(Path(name), settings.first, get_end_index))
        elif not is_stream(name):
            outputs.append(Output(Path(name), get_source_lock_path(Path(name))))
    if targets.masks:
        outputs.append(FrameDirectory(Path(targets.masks), settings.first, get_end_index))
    outputs += [Output(Path(name)) for name in (targets.csv, targets.report) if name]
    return outputs


def list_settings_files(settings: Settings) -> list[Path]:
    """Return the weights, calibration, stage and key files that `settings` names."""
    names = [getattr(settings, key) for key in FILE_SETTINGS]
    paths = [Path(name) for name in names if name]
    if settings.keys:
        paths += Path(settings.keys).glob("*.key*")
    return [path for path in paths if path.is_file()]


def _bind_end_index(settings: Settings, recording: Recording | None) -> Callable[[], int]:
    def get_end_index() -> int:
        if recording is None:
            return MAX_LIVE_FRAME_COUNT
        return settings.end or recording.count_frames()

    return get_end_index
