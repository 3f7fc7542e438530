"""The shadow lift: a monotonic tone curve on a pixel's brightest channel.

The curve has three linear segments, joined by parabolas. The last segment is the identity.
"""

from torch import Tensor

# What the first two segments add to the identity's slope at a `shadow_lift` of 1.
SHADOW_SLOPE = 1.2
MIDTONE_SLOPE = -0.55
UPPER_KNEE = 159 / 255
LOWER_KNEE = UPPER_KNEE * MIDTONE_SLOPE / (MIDTONE_SLOPE - SHADOW_SLOPE)
KNEE_RADIUS = 20 / 255
MIN_LEVEL = 1e-4  # Prevents a division by zero.


def compute_shadow_gain(peak: Tensor, amount: Tensor) -> Tensor:
    """Return the factor for all channels of a pixel whose brightest channel is `peak`."""
    level = peak.clamp(MIN_LEVEL, UPPER_KNEE + KNEE_RADIUS)
    lower_hinge = _compute_smooth_hinge(level - LOWER_KNEE)
    upper_hinge = _compute_smooth_hinge(level - UPPER_KNEE)
    reduction = (SHADOW_SLOPE - MIDTONE_SLOPE) * lower_hinge + MIDTONE_SLOPE * upper_hinge
    return 1 + amount * (SHADOW_SLOPE - reduction / level)


def _compute_smooth_hinge(offset: Tensor) -> Tensor:
    """Return `max(offset, 0)`, with a parabola within `KNEE_RADIUS` of zero."""
    return offset.relu() + (KNEE_RADIUS - offset.abs()).relu().square() / (4 * KNEE_RADIUS)
