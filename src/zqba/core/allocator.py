"""Keeping freed memory for the next batch.

glibc hands large freed blocks back to the kernel, which zeroes them again for the next batch.
On a CPU that is a fifth of the time of a small network's pass. malloc's settings cannot be read
or put back, so only the command changes them. A Python caller's process keeps its own.
"""

import ctypes
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager

# From malloc.h, and the highest values that glibc's own tuning gives them.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
USUAL_TRIM_BYTES, USUAL_MMAP_BYTES, USUAL_MAPPINGS = 2**26, 2**25, 2**16
KEPT_BYTES = 2**31 - 1
SECONDS_BETWEEN_RELEASES = 2

_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_may_tune = False
_next_release = 0.0


def tune_for_command() -> None:
    """Allows `reusing_memory` to change malloc's settings. Call it only in zqba's own process."""
    global _may_tune
    _may_tune = True


@contextmanager
def reusing_memory(*, of_any_size: bool = False) -> Iterator[None]:
    """Makes malloc keep what is freed inside the block, if `tune_for_command` was called.

    Blocks over 32 MB fragment the heap, so ask for `of_any_size` only where work repeats exactly.
    """
    if (libc := _LIBC) is None or not _may_tune:
        yield
        return
    libc.mallopt(M_MMAP_THRESHOLD, USUAL_MMAP_BYTES)
    libc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
    libc.mallopt(M_MMAP_MAX, 0 if of_any_size else USUAL_MAPPINGS)
    try:
        yield
    finally:
        libc.mallopt(M_TRIM_THRESHOLD, USUAL_TRIM_BYTES)
        libc.mallopt(M_MMAP_MAX, USUAL_MAPPINGS)


def release_gaps() -> None:
    """Returns the heap's unused pages to the kernel, at most once in a few seconds.

    Over many batches, the heap fills with gaps that nothing fits. Call this between them.
    """
    global _next_release
    if _LIBC is not None and time.monotonic() >= _next_release:
        _LIBC.malloc_trim(0)
        _next_release = time.monotonic() + SECONDS_BETWEEN_RELEASES
