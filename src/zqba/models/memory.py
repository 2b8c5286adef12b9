"""Running out of memory, which calls for a smaller batch and says nothing about the input."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

from zqba.core.errors import InputError, describe
from zqba.core.images import Size

T = TypeVar("T")

# Only CUDA's allocator has an exception of its own. These are the words of the CPU's allocator,
# Apple's, cuBLAS, cuDNN, C++ and ONNX Runtime.
ALLOCATION_FAILED = re.compile(
    r"out of memory|not enough memory|(can't|cannot|failed to) allocate memory|_ALLOC_FAILED"
    r"|_ALLOCATION_FAILED|bad[_ ]alloc",
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether this error, or one that it was raised from, is a failure to allocate memory."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    if isinstance(error, InputError):  # It is explained already, and may quote a server.
        return False
    if ALLOCATION_FAILED.search(str(error)):
        return True
    return error.__cause__ is not None and is_out_of_memory(error.__cause__)


@contextmanager
def memory_errors(work: str) -> Iterator[None]:
    """Turns every library's failure to allocate into a MemoryError that names the work."""
    try:
        yield
    except Exception as error:
        if isinstance(error, _ExplainedError) or not is_out_of_memory(error):
            raise
        raise _ExplainedError(
            f"Ran out of memory while {work} ({describe(error)}). Free some memory, choose "
            "another device, or use smaller images or a smaller model."
        ) from error


class _ExplainedError(MemoryError):
    """It already names the work, more exactly than any caller could."""


class BatchLimit:
    """Remembers how large a batch of one model's inputs fits in memory."""

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        self._most_pixels: int | None = None

    def capped(self, count: int, size: Size) -> int:
        """`count`, or fewer if that many images of this size have been seen not to fit."""
        if self._most_pixels is None:
            return count
        return max(min(count, self._most_pixels // math.prod(size)), 1)

    def run(self, function: Callable[[slice], T], count: int, size: Size, most: int) -> list[T]:
        """Calls `function` on slices of `count` images, and halves any that runs out of memory."""
        results: list[T] = []
        start = 0
        while start < count:
            taken = self.capped(min(most, count - start), size)
            try:
                with memory_errors(f"running {self._model_name} on {size[0]}x{size[1]} images"):
                    results.append(function(slice(start, start + taken)))
                start += taken
            except MemoryError:
                if taken == 1:
                    raise
                # The next try comes after this block, since the error holds the pass's tensors.
                self._most_pixels = taken // 2 * math.prod(size)
        return results
