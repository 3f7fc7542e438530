"""The scheduling priorities of review's background threads, relative to a frame's processing."""

import os
import sys
import threading
from contextlib import suppress

THUMBNAIL_NICENESS = 2
# A lower priority would let a descheduled thread hold the GIL for longer than a step may take.
PASS_NICENESS = 10


def set_thread_niceness(niceness: int) -> None:
    """Lower the calling thread's priority on Linux. Elsewhere it would apply to the process."""
    if sys.platform == "linux":
        with suppress(OSError):  # The process may already have a lower priority.
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), niceness)
