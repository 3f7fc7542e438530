"""Follows the descriptor of a stream's frames."""

import numpy as np
from numpy.typing import NDArray

from stages.core.image import RgbImage
from stages.core.stage import StageState
from stages.ood.network import Descriptor, OodNetwork

INTERVAL_FRAMES = 6
CONTENT_INTERVAL_FRAMES = 2 * INTERVAL_FRAMES
SMOOTHING_RATE = 0.5  # The weight of a new descriptor in the moving average.
STATE_KEYS = ("descriptor", "frame_count")


class DescriptorTracker:
    """Describes the first frame of a scene and every `INTERVAL_FRAMES`th, and averages them."""

    def __init__(self, network: OodNetwork) -> None:
        self.network = network
        self.descriptor: tuple[float, ...] = ()
        self.frame_count = 0

    def update_descriptor(
        self, image: RgbImage, fov_mask: NDArray[np.bool_], reset: bool
    ) -> Descriptor:
        """Return the descriptor for the next `image`. `reset` says that it starts a new scene."""
        if reset or not self.descriptor:
            self.frame_count = 0
        if self.frame_count % INTERVAL_FRAMES == 0:
            content = self.descriptor[0] if self.frame_count % CONTENT_INTERVAL_FRAMES else None
            descriptor = self.network.describe_image(image, fov_mask, content)
            if self.frame_count:
                descriptor += (1 - SMOOTHING_RATE) * (self.descriptor - descriptor)
            self.descriptor = tuple(descriptor.tolist())
        self.frame_count += 1
        return np.array(self.descriptor)

    def state_dict(self) -> StageState:
        """Return the state that gives the same descriptors from the next frame on."""
        return {f"ood {key}": getattr(self, key) for key in STATE_KEYS}

    def load_state_dict(self, saved: StageState) -> None:
        """Load the result of `state_dict`. Without it, the next frame starts a scene."""
        for key in STATE_KEYS:
            setattr(self, key, saved.get(f"ood {key}", getattr(self, key)))
