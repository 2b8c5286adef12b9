"""Keeping freed memory for the next batch.

glibc hands large freed blocks back to the kernel, which zeroes them again for the next batch.
On a CPU that is a fifth of the time of a small network's pass. malloc's settings cannot be read
or put back, so only the command changes them. A Python call sets some heap aside while it runs.
"""

import ctypes
import platform
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# From malloc.h, and the highest values that glibc's own tuning gives them.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
USUAL_TRIM_BYTES, USUAL_MMAP_BYTES, USUAL_MAPPINGS = 2**26, 2**25, 2**16
KEPT_BYTES = 2**31 - 1
# Room for all the activations of a batch, and for those that a training step keeps too.
RESERVED_BYTES, RESERVED_BYTES_FOR_ANY_SIZE = 2**28, 2**32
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
    """Makes malloc keep memory that is freed inside this context, to use it again.

    Blocks over 32 MB fragment the heap, so ask for `of_any_size` only where work repeats exactly.
    """
    with ExitStack() as undo:
        if _LIBC is not None and _may_tune:
            _LIBC.mallopt(M_MMAP_THRESHOLD, USUAL_MMAP_BYTES)
            _LIBC.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
            _LIBC.mallopt(M_MMAP_MAX, 0 if of_any_size else USUAL_MAPPINGS)
            undo.callback(_LIBC.mallopt, M_TRIM_THRESHOLD, USUAL_TRIM_BYTES)
            undo.callback(_LIBC.mallopt, M_MMAP_MAX, USUAL_MAPPINGS)
        elif _LIBC is not None:
            gap = RESERVED_BYTES_FOR_ANY_SIZE if of_any_size else RESERVED_BYTES
            undo.callback(_LIBC.free, _reserve_heap(_LIBC, gap))
        yield


def _reserve_heap(libc: ctypes.CDLL, gap_bytes: int) -> int:
    """Leaves a gap in the heap, and returns the block above it, which the caller must free.

    glibc shrinks the heap only from its top, so the gap stays until then. Pages that nothing
    writes to take no memory.
    """
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    size = USUAL_MMAP_BYTES - 2**17
    # glibc maps large blocks one by one, until it has seen one of that size freed.
    libc.free(libc.malloc(size))
    *gap, top = sorted(libc.malloc(size) or 0 for _ in range(gap_bytes // size + 1))
    for block in gap:
        libc.free(block)
    return top


def release_gaps() -> None:
    """Returns the heap's unused pages to the kernel, at most once in a few seconds.

    Over many batches, the heap fills with gaps that nothing fits. Call this between them.
    """
    global _next_release
    if _LIBC is not None and time.monotonic() >= _next_release:
        _LIBC.malloc_trim(0)
        _next_release = time.monotonic() + SECONDS_BETWEEN_RELEASES
