"""Selection of the weight set for a stream, from the degradation that its frames show."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from numpy.typing import NDArray

from stages.core.image import RgbImage, to_chw_float
from stages.core.stage import StageState
from stages.core.weight_sets import Mixture
from stages.sr.estimator import PATCH_SIDE, DegradationEstimator

GRID_SIDE = 4
MARGIN_FRACTION = 0.12
MIN_PATCH_LEVEL = 16  # A darker patch is taken to be the border. In uint8 steps.
ESTIMATION_INTERVAL_FRAMES = 8
# One frame is weak evidence, so this many at the start of a scene are each estimated.
INITIAL_ESTIMATE_COUNT = 4
SMOOTHING_RATE = 0.25  # The weight of a new estimate in the moving average of the scores.
# Multiplies the mean log probabilities before the softmax. Ambiguous frames get a mixture of sets,
# which has a lower expected error than the likeliest set alone.
SCORE_GAIN = 3
# A mixture is made of this many equal parts, of which at most one changes in a frame.
PART_COUNT = 8
# The hysteresis: the target mixture is replaced only by one that differs in this many parts.
MIN_CHANGED_PARTS = 3
STATE_KEYS = ("scores", "parts", "target_parts", "frame_count", "image_shape")


class WeightSetSelector:
    """Follows one stream, and moves gradually to the mixture that its recent frames call for.

    Args:
        may_switch: If False, the first frame of each size selects the mixture for good.
    """

    def __init__(self, estimator: DegradationEstimator, may_switch: bool = True) -> None:
        # In float32 on the CPU, every back end makes the same selection.
        self.estimator = deepcopy(estimator).cpu()
        self.may_switch = may_switch
        self.scores: tuple[float, ...] = ()
        self.parts: tuple[int, ...] = ()
        """The current mixture, as each set's number of parts."""
        self.target_parts: tuple[int, ...] = ()
        self.frame_count = 0
        self.image_shape: tuple[int, ...] = ()

    def update_mixture(self, image: RgbImage, reset: bool) -> Mixture:
        """Return the mixture for the next `image`. `reset` says that it starts a new scene."""
        if image.shape != self.image_shape or (reset and self.may_switch):
            self._start_scene(image)
        elif self.may_switch:
            self.frame_count += 1
            is_initial = self.frame_count < INITIAL_ESTIMATE_COUNT
            if is_initial or self.frame_count % ESTIMATION_INTERVAL_FRAMES == 0:
                self._update_target(image, 1 if is_initial else MIN_CHANGED_PARTS)
            if self.parts != self.target_parts:
                self._move_one_part()
        return _to_mixture(self.parts)

    def state_dict(self) -> StageState:
        """Return the state that selects the same mixtures from the next frame on."""
        return {f"selector {key}": getattr(self, key) for key in STATE_KEYS}

    def load_state_dict(self, saved: StageState) -> None:
        """Load the result of `state_dict`. Without it, the next frame starts a scene."""
        for key in STATE_KEYS:
            setattr(self, key, saved.get(f"selector {key}", getattr(self, key)))

    def _start_scene(self, image: RgbImage) -> None:
        self.scores = tuple(score_classes(self.estimator, image).tolist())
        self.target_parts = _allocate_parts(self.scores)
        self.parts = self.target_parts
        self.frame_count = 0
        self.image_shape = image.shape

    def _update_target(self, image: RgbImage, min_changed_parts: int) -> None:
        rate = max(SMOOTHING_RATE, 1 / (1 + self.frame_count))
        scores = np.array(self.scores)
        scores += rate * (score_classes(self.estimator, image) - scores)
        self.scores = tuple(scores.tolist())
        parts = _allocate_parts(self.scores)
        changed_count = np.subtract(parts, self.target_parts).clip(min=0).sum()
        # A lone set is always accepted, or a stream could stay just short of it for ever.
        if changed_count >= min_changed_parts or max(parts) == PART_COUNT:
            self.target_parts = parts

    def _move_one_part(self) -> None:
        parts = list(self.parts)
        shortfall = np.subtract(self.target_parts, parts)
        parts[shortfall.argmin()] -= 1
        parts[shortfall.argmax()] += 1
        self.parts = tuple(parts)


def estimate_mixture(estimator: DegradationEstimator | None, image: RgbImage) -> Mixture:
    """Return the mixture for a single `image`, which is empty without an `estimator`."""
    if estimator is None:
        return ()
    return _to_mixture(_allocate_parts(score_classes(estimator, image).tolist()))


def _allocate_parts(scores: Sequence[float]) -> tuple[int, ...]:
    """Divide `PART_COUNT` parts among the sets by their probabilities (largest remainder)."""
    weights = np.exp(SCORE_GAIN * np.subtract(scores, max(scores)))
    shares = PART_COUNT * weights / weights.sum()
    parts = shares.astype(int)
    parts[np.argsort(parts - shares)[: PART_COUNT - parts.sum()]] += 1
    return tuple(parts.tolist())


def _to_mixture(parts: Sequence[int]) -> Mixture:
    return tuple(count / PART_COUNT for count in parts)


def score_classes(estimator: DegradationEstimator, image: RgbImage) -> NDArray[np.float32]:
    """Return each class's log probability, averaged over patches of `image`, in constant time."""
    patches = to_chw_float(sample_patches(image), next(estimator.parameters()).device)
    with torch.no_grad():
        # Unusable weights must reach the finite check, so they select equal parts here.
        log_probabilities = estimator(patches).log_softmax(1).nan_to_num(0, 0, 0)
    scores: NDArray[np.float32] = log_probabilities.mean(0).cpu().numpy()
    return scores


def sample_patches(image: RgbImage) -> RgbImage:
    """Return (count, `PATCH_SIDE`, `PATCH_SIDE`, 3) patches from a grid, without the black ones."""
    if min(image.shape[:2]) < PATCH_SIDE:
        padding = [(0, max(0, PATCH_SIDE - side)) for side in image.shape[:2]]
        image = np.pad(image, [*padding, (0, 0)], mode="symmetric")
    tops, lefts = (_compute_grid_offsets(side) for side in image.shape[:2])
    patches = np.stack([image[y:, x:][:PATCH_SIDE, :PATCH_SIDE] for y in tops for x in lefts])
    is_lit = patches[:, ::4, ::4].max(3).mean((1, 2)) >= MIN_PATCH_LEVEL
    return patches[is_lit] if is_lit.any() else patches


def _compute_grid_offsets(side: int) -> NDArray[np.int64]:
    span = side - PATCH_SIDE
    count = min(GRID_SIDE, 1 + 2 * span // PATCH_SIDE)
    fractions = np.linspace(MARGIN_FRACTION, 1 - MARGIN_FRACTION, count)
    return (fractions * span).astype(np.int64)
