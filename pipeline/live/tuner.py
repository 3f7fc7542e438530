"""The settings that a live run selects to suit its input."""

import logging
from typing import Any

from pipeline.chain.frame_rate import estimate_frame_rate
from pipeline.chain.model_store import ModelStore
from pipeline.chain.parity import select_verified_backend
from pipeline.chain.plan import PipelinePlan
from pipeline.chain.planner import apply_overrides
from stages.core.frame import Frame
from stages.core.image import RgbImage
from stages.core.subpixel import list_scales
from stages.media.colorspace import get_image_size
from stages.preprocess.stage import clamp_box
from stages.sr.step import select_auto_scale
from stages.utils.errors import InputError

# Under this area the time for a frame is mostly fixed overhead, which a lower scale does not cut.
MIN_TUNED_PIXELS = 160 * 120
# If no scale holds the source's rate, a lower one is worth taking only for a clearly higher rate.
MIN_FRACTION_OF_FASTEST = 0.7

log = logging.getLogger("endostream")


class SettingsTuner:
    """Holds the overrides of `plan` that frames carry."""

    def __init__(self, plan: PipelinePlan, models: ModelStore) -> None:
        self.plan = plan
        self.models = models
        self._input_overrides: dict[str, Any] = {}
        self._overrides_by_size: dict[tuple[int, int], dict[str, Any]] = {}

    def get_overrides(self, frame: Frame, keeps_all_frames: bool) -> dict[str, Any]:
        """Return the overrides for `frame`. The first frame of each size is used to tune them."""
        image = frame.source
        if crop := self.plan.crop:
            x, y, width, height = clamp_box(crop, get_image_size(image))
            image = image[y : y + height, x : x + width]
        size = get_image_size(image)
        if size not in self._overrides_by_size:
            source_rate = 0 if keeps_all_frames else 1 / frame.duration_seconds
            self._overrides_by_size[size] = self._tune_settings(image, source_rate)
        self._input_overrides = self._overrides_by_size[size]
        return self._input_overrides

    def create_tuned_plan(self) -> PipelinePlan:
        """Return the plan for the latest frame's size."""
        return self._create_plan(self._input_overrides) if self._input_overrides else self.plan

    def _create_plan(self, overrides: dict[str, Any]) -> PipelinePlan:
        return apply_overrides(self.plan, self.models, overrides)

    def _tune_settings(self, image: RgbImage, source_rate: float) -> dict[str, Any]:
        settings = self.plan.settings
        backend = self.plan.backend
        size = get_image_size(image)
        if settings.remote:
            return {}
        if backend.requires_compilation:
            # Each size has its own compiled code, and start-up could check only a default size.
            return {"backend": select_verified_backend(settings, self.models, size).backend}
        is_automatic = settings.sr and settings.model == "auto" and settings.scale == "auto"
        if not is_automatic or backend.device.type != "cpu":
            return {}
        if not source_rate or size[0] * size[1] < MIN_TUNED_PIXELS:
            return {"scale": select_auto_scale(*size)}
        return {"scale": self._measure_and_select_scale(image, source_rate)}

    def _measure_and_select_scale(self, image: RgbImage, source_rate: float) -> int:
        scales = list_scales(select_auto_scale(*get_image_size(image)))
        rates: dict[int, float] = {}
        for scale in scales:
            try:
                plan = self._create_plan({"scale": scale})
            except InputError:  # This scale's calibration cannot meet `alpha` or `failure_db`.
                continue
            rates[scale] = estimate_frame_rate(plan, self.models, image)
            if rates[scale] >= source_rate:
                break
        if not rates:
            return scales[0]
        scale = select_scale(rates, source_rate)
        log.warning(
            "Using the %s model at %dx: about %.0f frames a second here, for a %dx%d source at "
            "%.0f. --scale overrides it.",
            self._create_plan({"scale": scale}).sr_model_name,
            scale,
            rates[scale],
            *get_image_size(image),
            source_rate,
        )
        return scale


def select_scale(rates: dict[int, float], source_rate: float) -> int:
    """Return the largest scale whose rate holds `source_rate`, or else is near the highest one."""
    fastest_rate = max(rates.values())
    required_rate = source_rate
    if fastest_rate < source_rate:
        required_rate = MIN_FRACTION_OF_FASTEST * fastest_rate
    return max(scale for scale, rate in rates.items() if rate >= required_rate)
