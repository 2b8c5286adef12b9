"""Telling a model that is too large to load from one that is damaged."""

from collections.abc import Iterator
from contextlib import contextmanager

from zqba.core.errors import InputError
from zqba.models.memory import is_out_of_memory, memory_errors


@contextmanager
def explaining_memory(name: str) -> Iterator[None]:
    """Raises a MemoryError for any lack of memory, even one that a loader took for bad input."""
    with memory_errors(f"loading {name}"):
        try:
            yield
        except InputError as error:
            if error.__cause__ is not None and is_out_of_memory(error.__cause__):
                raise MemoryError(str(error.__cause__)) from error.__cause__
            raise
