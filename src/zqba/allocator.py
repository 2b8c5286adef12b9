"""Keeping freed memory for the next batch.

glibc hands large freed blocks back to the kernel, which zeroes them again for the next batch.
On a CPU that is a fifth of the time of a small network's pass.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# From malloc.h, and the highest values that glibc's own tuning gives them.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
USUAL_TRIM_BYTES, USUAL_MMAP_BYTES = 2**26, 2**25
KEPT_BYTES = 2**30


@contextmanager
def reusing_memory() -> Iterator[None]:
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, USUAL_MMAP_BYTES)
    libc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
    try:
        yield
    finally:
        libc.mallopt(M_TRIM_THRESHOLD, USUAL_TRIM_BYTES)
