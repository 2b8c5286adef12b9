"""Arrays that grow on disk, for what would outgrow memory."""

import tempfile
from typing import Self

import numpy as np


class DiskArray:
    """Collects arrays of one shape and type in a temporary file."""

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile()
        self._count = 0
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def extend(self, arrays: np.ndarray) -> None:
        """Appends each of the arrays that lie along the first axis."""
        self._shape, self._dtype = arrays.shape[1:], arrays.dtype
        self._file.write(np.ascontiguousarray(arrays).data)
        self._count += len(arrays)

    def stacked(self) -> np.ndarray:
        """Returns all of them as one memory-mapped array, which outlives the `with` block."""
        self._file.flush()
        return np.memmap(self._file, self._dtype, mode="c", shape=(self._count, *self._shape))
