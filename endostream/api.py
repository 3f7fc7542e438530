"""The Python API."""

import os
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pipeline.chain.local_pipeline import LocalPipeline
from pipeline.chain.model_store import ModelStore
from pipeline.chain.resolver import resolve_plan
from pipeline.config.modes import Mode, check_settings
from pipeline.config.settings import Settings, load_settings
from pipeline.offline.runner import Progress, run_job
from pipeline.runtime.job import OutputPaths
from pipeline.runtime.report import Report
from stages.core.frame import Frame, OutsideReason, Status
from stages.core.image import RgbImage
from stages.core.rendered_frame import Result
from stages.media.readers.connect import is_live
from stages.media.readers.interlace.decombing import ImageDeinterlacer
from stages.nbi.profile import WAVELENGTHS, Profile
from stages.utils.errors import EndostreamError, InputError
from stages.utils.urls import PIPE

__all__ = [
    "EndostreamError",
    "InputError",
    "OutsideReason",
    "Processor",
    "Report",
    "Result",
    "Status",
    "run",
    "spectra",
]

LIVE_PRESET = "live"

StrPath = str | os.PathLike[str]


def run(
    input: StrPath,
    output: StrPath | list[StrPath] | tuple[StrPath, ...] | None = None,
    *,
    masks: StrPath | None = None,
    csv: StrPath | None = None,
    report: StrPath | None = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: Progress | None = None,
    config: StrPath | None = None,
    **settings: Any,
) -> Report:
    """Process a recording or a live source, as `endostream run` does. `output` may be a list.

    Other keywords are settings, and override `config`. Raises InputError for a bad input or
    setting, and EndostreamError for any other failure; frames finished before it are kept.
    """
    source = os.fspath(input)
    if isinstance(output, list | tuple):
        output_paths = list(output)
    else:
        output_paths = [] if output is None else [output]
    # A Path cannot keep the slash that marks a directory.
    outputs = [
        f"{path}/" if isinstance(path, PurePath) and not path.suffix else os.fspath(path)
        for path in output_paths
    ]
    masks, csv, report = (
        None if path is None else os.fspath(path) for path in (masks, csv, report)
    )
    targets = OutputPaths(outputs=tuple(outputs), masks=masks, csv=csv, report=report)
    resolved_settings = _load_run_settings(source, config, settings)
    extra_inputs = [Path(config)] if config and Path(config).is_file() else []
    if is_live(source) or resolved_settings.play:
        from pipeline.live.runner import run_live

        if resume:
            raise InputError("--resume is for recordings in files, not live runs or standard input")
        return run_live(
            source, targets, resolved_settings, overwrite=overwrite, extra_inputs=extra_inputs
        )
    return run_job(
        source,
        targets,
        resolved_settings,
        overwrite=overwrite,
        resume=resume,
        progress=progress,
        extra_inputs=extra_inputs,
    )


def _load_run_settings(source: str, config: StrPath | None, overrides: dict[str, Any]) -> Settings:
    """Standard input is a recording, unless the preset, the viewer or `keep_all` says not."""
    if source == PIPE:
        settings = load_settings(config, **overrides)
        is_declared_live = settings.viewing or os.fspath(config or "") == LIVE_PRESET
        if "keep_all" in settings.model_fields_set:
            is_declared_live |= not settings.keep_all
        if not is_declared_live:
            return settings.model_copy(update={"keep_all": True})
    is_paced = is_live(source) or overrides.get("play")
    return load_settings(config or (LIVE_PRESET if is_paced else None), **overrides)


def spectra(
    frame: RgbImage, wavelengths: ArrayLike = WAVELENGTHS, profile: StrPath | None = None
) -> NDArray[np.float32]:
    """Reflectance estimated from uint8 RGB: (height, width), then the shape of `wavelengths`.

    They are in nm, from 380 to 780; by default, every fifth. It adds no information to the RGB.
    """
    image = Frame(0, 0, frame).source
    requested_wavelengths = np.asarray(wavelengths, float)
    camera = Profile.load(os.fspath(profile) if profile else None).camera
    reflectance = np.empty((*image.shape[:2], requested_wavelengths.size), np.float32)
    for row, output_row in zip(image, reflectance, strict=True):
        output_row[:] = camera.spectra(row / 255, requested_wavelengths.flatten())
    return reflectance.reshape(*image.shape[:2], *requested_wavelengths.shape)


class Processor:
    """Takes the frames of one video in order, in the caller's thread."""

    def __init__(self, config: StrPath | None = None, **settings: Any) -> None:
        resolved_settings = load_settings(config, **settings)
        check_settings(resolved_settings, Mode.PROCESSOR)
        models = ModelStore()
        plan = resolve_plan(resolved_settings, models, reuse_repeats=True)
        self._pipeline = LocalPipeline(plan, models)
        self._frame_count = 0
        is_forced = resolved_settings.deinterlace == "on"
        is_detected = resolved_settings.deinterlace == "auto" and not resolved_settings.stills
        self._deinterlacer = ImageDeinterlacer(is_forced) if is_forced or is_detected else None

    def push(self, frame: RgbImage, *, reset: bool = False) -> Result:
        """Process one uint8 RGB array, (height, width, 3). `reset` starts a new video."""
        input_frame = Frame(self._frame_count, 0, frame, reset=reset)
        if self._deinterlacer:
            input_frame.source = self._deinterlacer.filter_image(input_frame.source, reset)
        result = self._pipeline.process(input_frame).result
        self._frame_count += 1
        # The pipeline retains `result` for a repeated frame, and the caller may draw on the array.
        return replace(result, frame=result.frame.copy())
