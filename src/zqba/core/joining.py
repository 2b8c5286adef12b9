"""Joining the pieces of a journal into one file, without ever having them on disk twice.

Each array is moved, not copied: its piece keeps only a note of where it went. So a job that is
killed while it joins still finds its finished work, partly in pieces and partly in the file.
"""

import json
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from zqba.core.resuming import Arrays, Journal


class _Place(NamedTuple):
    """Where an array went."""

    layout: int
    start: int
    length: int
    checksum: int


class Joiner:
    """Collects pieces in a journal, and then writes their arrays of these `names` end to end."""

    def __init__(self, journal: Journal, names: Sequence[str]) -> None:
        self._journal, self._names = journal, names
        self._keys: list[str] = []

    def add(self, key: str, compute: Callable[[], Arrays]) -> Arrays:
        """Like `Journal.cached`, but the result may lack the arrays that are to be joined."""
        self._keys.append(key)
        return self._journal.cached(key, compute, self._is_whole)

    def join(self, header: bytes) -> Path:
        """Returns a file that holds `header`, and then each name's arrays in the order of `add`."""
        # If an image has changed since a kill, arrays go to other places. They then go to another
        # file too, or they would overwrite those that have yet to be read.
        layout = zlib.crc32(json.dumps(self._keys).encode() + header)
        (path := self._path(layout)).touch()
        with path.open("r+b") as file:
            file.write(header)
            for name in self._names:
                for key in self._keys:
                    piece = self._journal.load(key) or {}
                    if (values := self._values(piece, name)) is None:
                        raise OSError(f"Finished work vanished from {path.parent}")
                    # The piece shrinks first, so a kill just here costs this one piece.
                    piece.pop(name, None)
                    place = _Place(layout, file.tell(), len(values), zlib.crc32(values))
                    self._journal.store(key, piece | {f"{name}/moved": np.array(place)})
                    file.write(values)
                    file.flush()
        return path

    def _is_whole(self, piece: Arrays) -> bool:
        return all(name in piece or self._values(piece, name) is not None for name in self._names)

    def _values(self, piece: Arrays, name: str) -> bytes | None:
        """Returns an array's bytes from wherever they are, or None if they did not get there."""
        if name in piece:
            return piece[name].tobytes()
        with suppress(KeyError, FileNotFoundError):
            place = _Place(*piece[f"{name}/moved"].tolist())
            with self._path(place.layout).open("rb") as file:
                file.seek(place.start)
                if zlib.crc32(values := file.read(place.length)) == place.checksum:
                    return values
        return None

    def _path(self, layout: int) -> Path:
        return self._journal.files / f"{layout:08x}.joined"
