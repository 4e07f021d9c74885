"""Sets Python and the C library up to hold little memory that the process does not use."""

import ctypes
import gc

# With Python's default of 700, each resync's lists would make its collector walk all the caches.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8  # These are from glibc's malloc.h.
_SMALLEST_MAPPED_BYTES = 128 * 1024


def tune_for_large_caches() -> None:
    """Call this before any thread starts."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    share_one_heap()


def share_one_heap() -> None:
    """Call this before any thread starts. It holds for forked processes too."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        # Each thread's own heap would stay as large as the most that the thread has ever needed.
        mallopt(_M_ARENA_MAX, 1)
        # Left alone, glibc raises this limit, and then keeps large blocks after they are freed.
        mallopt(_M_MMAP_THRESHOLD, _SMALLEST_MAPPED_BYTES)
