"""Where on disk a set's pixels come from, so that no output is written over them."""

import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

FILES_NAMED_SINGLY = 32
MAX_LINK_HOPS = 40  # As in Linux.


class Locations:
    """Gathers files and folders, and whatever their links lead to.

    A folder that holds many of the files stands for them, so a million files need few paths.
    It works on strings, since making a `Path` takes longer than following a link.
    """

    def __init__(self, files: Iterable[str | os.PathLike[str]] = ()) -> None:
        self._names_by_folder: dict[str, set[str]] = {}
        self._real_folder = lru_cache(maxsize=2**16)(os.path.realpath)
        for file in files:
            self.add(file)

    def add(self, path: str | os.PathLike[str]) -> None:
        """Adds a file or folder and, if it is a link, each step on the way to its target."""
        step = os.fspath(path)
        for _ in range(MAX_LINK_HOPS):
            folder, name = os.path.split(step)
            if name in ("", ".", ".."):
                folder, name = os.path.split(os.path.realpath(step))
            folder = self._real_folder(folder)
            names = self._names_by_folder.setdefault(folder, set())
            if len(names) <= FILES_NAMED_SINGLY:
                names.add(name)
            try:
                step = os.path.join(folder, os.readlink(step))  # noqa: PTH115, PTH118
            except (OSError, ValueError):
                return

    def paths(self) -> list[Path]:
        return [
            Path(folder, name)
            for folder, names in self._names_by_folder.items()
            for name in (sorted(names) if len(names) <= FILES_NAMED_SINGLY else [""])
        ]
