"""Detection of combing: interlace that is visible in the pixels, but that no flag declares.

Two things distinguish combing from fine detail. Rows alternate in brightness, with much less energy
at the neighboring vertical frequency. And the alternation follows the motion: where the image has
brightened since the previous frame, the later field is the brighter one. Stripes, text and noise
lack one or the other. Only a fixed grid of cells is sampled, so the cost is independent of size.
"""

from collections import deque
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stages.media.readers.interlace.freeze import FreezeReference

FieldOrder = Literal["tff", "bff"]
Responses = NDArray[np.float32]
"""The cells' responses to the four `_FILTERS`, of shape (4, tile count, `TILE_CELLS`)."""

# A cell is one column of `CELL_ROWS` pixels, and a tile is a row of `TILE_CELLS` cells.
CELL_ROWS = 8
TILE_CELLS = 16
TARGET_BAND_COUNT = 64
TARGET_COLUMN_COUNT = 128
CONTROL_FREQUENCY = 5 / 16  # In cycles per row. Combing is at 1/2.

# These are in 8-bit levels.
ROUNDING_LEVEL = 0.5
MAX_STATIC_CHANGE = 4
MAX_DUPLICATE_CHANGE = 0.001
ENERGY_FLOOR = 0.005
# Motion that causes an alternation also changes the cell's mean by at least this fraction of it.
MIN_CHANGE_FRACTION = 0.25
# Limits on the energy of the alternation, relative to that at `CONTROL_FREQUENCY`.
MAX_PROGRESSIVE_RATIO = 0.3
MIN_COMBED_RATIO = 1.25
MIN_VOTE_RATIO = 4
# Limits on the evidence for a field order, in standard deviations.
MIN_COMBED_SCORE = 1.5
MIN_VOTE_SCORE = 2.5

REQUIRED_VOTES = 3
VOTE_LIFETIME_FRAMES = 50
# Once this many consecutive probes show no combing, the frames between probes are skipped. The
# interval is prime, because frame rate conversion leaves combed frames in a short cadence.
REQUIRED_PROBES = 8
PROBE_INTERVAL_FRAMES = 7
HISTORY_FRAMES = VOTE_LIFETIME_FRAMES + (REQUIRED_PROBES + 1) * PROBE_INTERVAL_FRAMES
"""The detector's state depends on no frame that is further back, not counting frozen frames."""


class FrameEvidence(NamedTuple):
    """What one frame shows, compared with its predecessor."""

    is_combed: bool = False
    """Whether rows alternate. Fine stripes do too, so this needs a confirmed field order."""
    has_motion: bool = False
    """False for a repeated frame, and for one that has no predecessor."""
    vote: FieldOrder | None = None
    """The field order, if this frame shows one clearly."""
    is_frozen: bool = False
    """Whether it shows its combed predecessor again, exactly or with noise."""


class CombingDetector:
    """Finds the field order of a video from its frames, without looking ahead."""

    def __init__(self) -> None:
        self._shape: tuple[int, ...] = ()
        self._index = 0
        self._responses: Responses | None = None
        self._votes: deque[tuple[int, FieldOrder]] = deque(maxlen=REQUIRED_VOTES)
        self._clean_probe_count = 0
        self._field_order: FieldOrder | None = None
        self._expiry_index = 0
        self._freeze_reference: FreezeReference | None = None
        self._frozen_count = 0

    @property
    def active_index(self) -> int:
        """The latest index minus the number of frozen frames. Votes expire by this index."""
        return self._index - self._frozen_count

    @property
    def field_order(self) -> FieldOrder | None:
        """The order on which `REQUIRED_VOTES` consecutive recent votes agree, if there is one."""
        return self._field_order if self.active_index < self._expiry_index else None

    def analyze_frame(self, index: int, luma: NDArray[Any], bit_depth: int = 8) -> FrameEvidence:
        """Return the evidence of frame `index`, and update `field_order`.

        Args:
            index: Greater than the previous call's.
            luma: The luma or green samples, of shape (height, width). It is not retained.
            bit_depth: The number of bits that full scale has.
        """
        previous = self._responses
        # A seek may end in a freeze, where no motion confirms weak combing.
        is_after_seek = index > 0 and not self._shape
        min_static_ratio = MAX_PROGRESSIVE_RATIO if is_after_seek else MIN_VOTE_RATIO
        if luma.shape != self._shape:
            self._votes.clear()
            self._field_order = None
        if luma.shape != self._shape or index != self._index + 1:
            self._clean_probe_count = 0
            self._freeze_reference = None
            previous = None
        self._shape = luma.shape
        self._index = index
        self._responses = None
        if min(luma.shape) < TILE_CELLS:
            return FrameEvidence()

        phase = index % PROBE_INTERVAL_FRAMES
        is_probe = phase == 1
        if not is_probe and self._clean_probe_count >= REQUIRED_PROBES:
            if phase == 0:  # The next probe is compared with this frame.
                self._responses = _sample_cells(luma, bit_depth)
            return FrameEvidence()
        self._responses = _sample_cells(luma, bit_depth)
        evidence = self._classify_frame(previous, self._responses, min_static_ratio)
        if is_probe:
            self._clean_probe_count = 0 if evidence.is_combed else self._clean_probe_count + 1
        if evidence.vote:
            self._add_vote(self.active_index, evidence.vote)
        return evidence

    def _classify_frame(
        self, previous: Responses | None, current: Responses, min_static_ratio: float
    ) -> FrameEvidence:
        """Compare `current` with `previous`, and with the freeze reference if that is combed."""
        evidence, weights = _compare_frames(previous, current, min_static_ratio)
        reference = self._freeze_reference
        if reference and not evidence.vote and reference.matches_frame(current):
            self._frozen_count += 1
            return FrameEvidence(is_combed=True, is_frozen=True)
        is_static_combing = evidence.is_combed and not evidence.has_motion
        # The static test must not overrule the result for the same image.
        if is_static_combing and _is_duplicate(previous, current):
            return FrameEvidence()
        self._freeze_reference = FreezeReference(current, weights) if evidence.is_combed else None
        return evidence

    def _add_vote(self, index: int, vote: FieldOrder) -> None:
        self._votes.append((index, vote))
        if [field_order for _, field_order in self._votes] == [vote] * REQUIRED_VOTES:
            self._field_order = vote
            self._expiry_index = self._votes[0][0] + VOTE_LIFETIME_FRAMES


def _build_filters() -> NDArray[np.float32]:
    """Return four filters of `CELL_ROWS` taps.

    They give the mean, the bottom field minus the top field, and the cosine and sine components at
    `CONTROL_FREQUENCY`. The last three ignore quadratic shading, and have equal gain for noise.
    """
    rows = np.arange(CELL_ROWS)
    window = np.sin(np.pi * (rows + 0.5) / CELL_ROWS)
    window /= window.sum()
    angles = 2 * np.pi * CONTROL_FREQUENCY * (rows - rows.mean())
    waves = np.stack([-2 * (-1.0) ** rows, np.cos(angles), np.sin(angles)], axis=1)
    trends = np.vander(rows, 3) @ np.polyfit(rows, waves, 2, w=np.sqrt(window))
    band_passes = (waves - trends).T * window
    gains = np.linalg.norm(band_passes, axis=1, keepdims=True)
    return np.vstack([window, band_passes * gains[0] / gains]).astype(np.float32)


_FILTERS = _build_filters()


def _sample_cells(luma: NDArray[Any], bit_depth: int) -> Responses:
    height, width = luma.shape
    # The pitch is even, so that every cell starts in the top field.
    band_pitch = max(CELL_ROWS, height // TARGET_BAND_COUNT // 2 * 2)
    band_count = height // band_pitch
    column_step = -(-width // TARGET_COLUMN_COUNT)
    column_count = width // column_step // TILE_CELLS * TILE_CELLS
    left = (width - column_count * column_step) // 2
    columns = luma[: band_count * band_pitch, left::column_step][:, :column_count]
    cells = columns.reshape(band_count, band_pitch, column_count)[:, :CELL_ROWS]
    samples = cells.swapaxes(0, 1).astype(np.float32, order="C").reshape(CELL_ROWS, -1)
    responses: Responses = (_FILTERS / np.float32(1 << (bit_depth - 8))) @ samples
    return responses.reshape(len(_FILTERS), -1, TILE_CELLS)


def _is_duplicate(previous: Responses | None, current: Responses) -> bool:
    return previous is not None and bool(np.abs(current - previous).max() < MAX_DUPLICATE_CHANGE)


def _compare_frames(
    previous: Responses | None, current: Responses, min_static_ratio: float
) -> tuple[FrameEvidence, NDArray[np.float32]]:
    """Return the evidence of `current`, and the strength of each cell's combing."""
    amplitudes = np.abs(current[1:])
    energies = amplitudes * amplitudes
    # Edges and noise excite all three filters, so subtract twice the others' root mean square.
    others = np.sqrt(2 * (energies.sum(axis=0) - energies))
    peaks = np.maximum(amplitudes - others - ROUNDING_LEVEL, 0)
    change = current[0] - (current if previous is None else previous)[0]
    motion = np.abs(change)
    if motion.max() < MAX_STATIC_CHANGE:
        return FrameEvidence(is_combed=_compute_energy_ratio(peaks) > min_static_ratio), peaks[0]

    # This leaves out the border, burnt-in text and any other pattern that motion does not explain.
    peaks = np.minimum(peaks, motion) * (motion > MIN_CHANGE_FRACTION * amplitudes)
    ratio = _compute_energy_ratio(peaks)
    if ratio < MAX_PROGRESSIVE_RATIO:
        return FrameEvidence(has_motion=True), peaks[0]
    score = _compute_order_score(peaks[0], current[1], change)
    is_combed = ratio > MIN_COMBED_RATIO or abs(score) > MIN_COMBED_SCORE
    vote: FieldOrder | None = None
    if ratio > MIN_VOTE_RATIO and abs(score) > MIN_VOTE_SCORE:
        vote = "tff" if score > 0 else "bff"
    return FrameEvidence(is_combed, has_motion=True, vote=vote), peaks[0]


def _compute_energy_ratio(peaks: NDArray[np.float32]) -> float:
    """Return the energy of `peaks[0]`, the alternation, over that of the two control filters."""
    comb, cosine, sine = (float(np.vdot(values, values)) / values.size for values in peaks)
    return comb / ((cosine + sine) / 2 + ENERGY_FLOOR)


def _compute_order_score(
    weights: NDArray[np.float32], alternation: NDArray[np.float32], change: NDArray[np.float32]
) -> float:
    """Return how significantly `alternation` has the sign of `change`: positive for top first.

    Positive and negative alternation must each show it, because stripes in a fade satisfy one.
    Cells are correlated with their neighbors, so each tile counts as one observation.
    """
    agreement = weights * np.sign(alternation * change)
    scores = []
    for is_selected in (alternation > 0, alternation < 0):
        tile_sums = (agreement * is_selected).sum(axis=1)
        magnitudes = np.abs(tile_sums)
        total = (np.sign(tile_sums) * np.sqrt(magnitudes)).sum()
        scores.append(float(total / np.sqrt(magnitudes.sum() + 4)))
    return min(scores, key=abs) if scores[0] * scores[1] > 0 else 0
