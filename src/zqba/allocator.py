"""Keeping freed memory for the next batch.

glibc hands large freed blocks back to the kernel, which zeroes them again for the next batch.
On a CPU that is a fifth of the time of a small network's pass.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# From malloc.h, and the highest values that glibc's own tuning gives them.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
USUAL_TRIM_BYTES, USUAL_MMAP_BYTES, USUAL_MAPPINGS = 2**26, 2**25, 2**16
KEPT_BYTES = 2**31 - 1


@contextmanager
def reusing_memory(*, of_any_size: bool = False) -> Iterator[None]:
    """Blocks over 32 MB fragment the heap, so they are kept only for work that repeats exactly."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, USUAL_MMAP_BYTES)
    libc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
    libc.mallopt(M_MMAP_MAX, 0 if of_any_size else USUAL_MAPPINGS)
    try:
        yield
    finally:
        libc.mallopt(M_TRIM_THRESHOLD, USUAL_TRIM_BYTES)
        libc.mallopt(M_MMAP_MAX, USUAL_MAPPINGS)
