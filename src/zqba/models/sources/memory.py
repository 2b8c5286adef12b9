"""Telling a model that is too large to load from one that is damaged."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from zqba.errors import InputError

# torch on a CPU, ONNX Runtime and safetensors say so only in the text of a general error.
OUT_OF_MEMORY = re.compile(
    r"out of memory|not enough memory|bad.alloc|(can't|cannot|failed to) allocate memory", re.I
)


@contextmanager
def explaining_memory(name: str) -> Iterator[None]:
    """Replaces any error that began as a lack of memory, whatever a loader made of it."""
    try:
        yield
    except Exception as error:
        if not _began_with_memory(error):
            raise
        raise InputError(
            f"There is not enough memory to load {name}. Free some, or use a smaller model or a "
            "machine with more."
        ) from error


def _began_with_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    if not isinstance(error, InputError) and OUT_OF_MEMORY.search(str(error)):
        return True
    return error.__cause__ is not None and _began_with_memory(error.__cause__)
