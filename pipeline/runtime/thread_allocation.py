"""The division of a machine's cores among the workers of a run."""

from collections.abc import Sequence

from pipeline.config.stage_registry import NETWORK_STAGES

# On a CPU, the stages after sr do under a third of the work, and the encoder is half of that.
CORES_PER_LATER_THREAD = 3


def allocate_threads(
    worker_groups: Sequence[Sequence[str]], core_count: int, is_cpu: bool
) -> tuple[list[int], int]:
    """Return the size of each worker's thread pool, and the encoder's, where 0 means every core.

    On a CPU, sr is the bottleneck, so its worker uses every core while the others wait for it.
    """
    has_network = [any(name in NETWORK_STAGES for name in stages) for stages in worker_groups]
    if not is_cpu or not any("sr" in stages for stages in worker_groups):
        shared_count = max(1, core_count // max(1, sum(has_network)))
        return [shared_count if is_pooled else 1 for is_pooled in has_network], 0
    later_count = max(1, core_count // CORES_PER_LATER_THREAD)
    thread_counts = [core_count if "sr" in stages else later_count for stages in worker_groups]
    is_encoder_with_sr = any("sr" in stages and "encode" in stages for stages in worker_groups)
    return thread_counts, 0 if is_encoder_with_sr else later_count
