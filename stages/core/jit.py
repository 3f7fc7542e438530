"""Numba kernels for a CPU: their compilation, and their execution on strips of rows.

A kernel fuses several tensor operations into one pass over memory. Each has a tensor form, which
training and GPUs use, and which the tests compare it with.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import pairwise
from typing import Any, cast

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stages.core.ops import is_eager_on_cpu

# NaN and infinity keep their meaning, because the finite check depends on them.
FAST_MATH_FLAGS = {"contract", "reassoc", "arcp", "nsz", "afn"}
MIN_STRIP_ROWS = 16

Floats = NDArray[np.float32]
unsigned = np.uint64
"""Wraps a computed index. The test for a negative index would prevent vectorization."""


def can_use_kernels(values: Tensor) -> bool:
    """Return whether a kernel may replace tensor operations on `values`."""
    return is_eager_on_cpu(values) and not torch.is_grad_enabled()


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on its first call, and cache the machine code on disk."""
    jit = partial(numba.njit, nogil=True, fastmath=FAST_MATH_FLAGS, error_model="numpy")
    try:
        return cast(F, jit(cache=True)(function))
    except RuntimeError:  # Neither the package's directory nor the user's cache is writable.
        return cast(F, jit()(function))


def run_in_strips(kernel: Callable[..., None], row_count: int, *arguments: object) -> None:
    """Call `kernel(start, stop, *arguments)` on strips of rows, in as many threads as PyTorch has.

    Every strip starts at an even row.
    """
    strip_count = max(1, min(torch.get_num_threads(), row_count // MIN_STRIP_ROWS))
    starts = [row_count * index // strip_count // 2 * 2 for index in range(strip_count)]
    first_strip, *other_strips = pairwise([*starts, row_count])
    pool = _get_thread_pool(os.getpid())
    futures = [pool.submit(kernel, *strip, *arguments) for strip in other_strips]
    kernel(*first_strip, *arguments)
    for future in futures:
        future.result()


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return the pool of `process_id`. A forked process does not inherit its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count(), "kernel")
