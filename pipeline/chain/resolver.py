"""Resolving settings to a plan whose back end, weights and decoder have been checked."""

import logging
from collections.abc import Sequence

from pipeline.chain.builder import build_stages
from pipeline.chain.decoder_probe import select_decoder
from pipeline.chain.model_selection import select_model_for_size
from pipeline.chain.model_store import ModelStore
from pipeline.chain.parity import DEFAULT_CLIP_SIZE, select_verified_backend
from pipeline.chain.plan import PipelinePlan, SourceInfo, resolve_crop
from pipeline.chain.planner import create_plan, load_classifier
from pipeline.config.modes import check_deinterlace
from pipeline.config.settings import DecoderName, Settings
from pipeline.config.stage_registry import INPUT_STAGES, PROCESSING_STAGES
from stages.analysis.field_of_view import FOV_SAMPLE_COUNT, Box, FieldOfView
from stages.backends.backend import Backend
from stages.backends.devices import keep_freed_pages
from stages.core.image import RgbImage
from stages.draw.layout import select_layout
from stages.media.colorspace import get_image_size
from stages.media.readers.base import Recording
from stages.media.readers.video import VideoRecording
from stages.media.writers.tags import read_input_tags
from stages.preprocess.stage import clamp_box

log = logging.getLogger("endostream")


def resolve_plan(
    settings: Settings,
    models: ModelStore,
    source: SourceInfo | None = None,
    *,
    reuse_repeats: bool = False,
) -> PipelinePlan:
    """Return a plan whose stages can be built, on a back end that has passed the parity check.

    Raises:
        InputError: A setting, or a file that it names, is invalid.
    """
    keep_freed_pages()
    source = source or SourceInfo()
    if not settings.remote:
        settings = select_verified_backend(settings, models, source.frame_size or DEFAULT_CLIP_SIZE)
    plan = create_plan(settings, models, source, reuse_repeats=reuse_repeats)
    validate_plan(plan, models)
    is_enhancer_replaced = plan.settings.enhance_model != settings.enhance_model
    if settings.calibration and settings.enhancing and is_enhancer_replaced:
        log.warning(
            "Using the enhancer %s, which the calibration was made with. For %s, run "
            "`endostream calibrate` again.",
            plan.settings.enhance_model,
            settings.enhance_model,
        )
    if "sr" in plan.stage_names and plan.calibration_path is None:
        log.warning("Frames are unchecked: %s.", plan.explain_missing_mask())
    elif plan.calibration_path and settings.rule == "pooled":
        log.warning("Frames are outside calibration: the pooled rule carries no guarantee.")
    return plan


def resolve_recording_plan(
    settings: Settings, models: ModelStore, recording: Recording
) -> PipelinePlan:
    """Return the result of `resolve_plan` for the field of view and decoder of `recording`."""
    check_deinterlace(settings, recording)
    backend = Backend.from_name(settings.backend, settings.device)
    source = _probe_recording(settings, recording)
    decoder = _select_recording_decoder(settings.decoder, backend, recording)
    settings = settings.model_copy(update={"decoder": decoder})
    # The images of a directory may differ in size, and one plan must serve them all.
    if source.frame_size and isinstance(recording, VideoRecording):
        settings = select_model_for_size(settings, source.frame_size)
    return resolve_plan(settings, models, source, reuse_repeats=True)


def validate_plan(plan: PipelinePlan, models: ModelStore) -> None:
    """Raise InputError if the crop, NBI profile, plug-in stage, keys or classifier are invalid.

    The stages validate these in their constructors, so this builds and discards them.
    """
    build_stages(plan, models, (*INPUT_STAGES, *PROCESSING_STAGES))
    load_classifier(plan, models)


def _probe_recording(settings: Settings, recording: Recording) -> SourceInfo:
    field_of_view = None
    frame_size = None
    if samples := recording.sample_images(FOV_SAMPLE_COUNT):
        field_of_view = FieldOfView.from_images(samples)
        frame_size = get_image_size(samples[0])
    if crop := resolve_crop(settings, field_of_view):
        frame_size = crop[2:]
    tags = read_input_tags(recording)
    layout = None
    if samples and not settings.stills:
        visible_samples = [_blank_and_crop(sample, settings.blank, crop) for sample in samples]
        layout = select_layout(visible_samples, settings.overlay_options)
    return SourceInfo(frame_size=frame_size, field_of_view=field_of_view, tags=tags, layout=layout)


def _blank_and_crop(image: RgbImage, blank: Sequence[Box], crop: Box | None) -> RgbImage:
    """Return what the decode stage leaves of `image`. That stage rejects boxes that do not fit."""
    image = image.copy() if blank else image
    for x, y, width, height in blank:
        image[y : y + height, x : x + width] = 0
    if crop is None:
        return image
    x, y, width, height = clamp_box(crop, get_image_size(image))
    return image[y : y + height, x : x + width]


def _select_recording_decoder(
    requested: DecoderName, backend: Backend, recording: Recording
) -> DecoderName:
    is_cpu_default = requested == "auto" and backend.device.type == "cpu"
    if is_cpu_default or not isinstance(recording, VideoRecording):
        return "software"
    return select_decoder(requested, recording.path, backend.device.index or 0)
