"""Where on disk a set's pixels come from, so that no output is written over them."""

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

FILES_NAMED_SINGLY = 32
MAX_LINK_HOPS = 40  # As in Linux.


def protected_paths(files: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """Lists these files and folders and, for each link, every step on the way to its target.

    A folder that holds many of the files stands for them, so a million files need few paths.
    """
    names_by_folder = defaultdict[str, set[str]](set)
    real_folder = lru_cache(maxsize=2**16)(os.path.realpath)
    for file in files:
        step = os.fspath(file)  # Making a `Path` takes longer than following a link.
        for _ in range(MAX_LINK_HOPS):
            folder, name = os.path.split(step)
            if name in ("", ".", ".."):
                folder, name = os.path.split(os.path.realpath(step))
            folder = real_folder(folder)
            if len(names_by_folder[folder]) <= FILES_NAMED_SINGLY:
                names_by_folder[folder].add(name)
            try:
                step = os.path.join(folder, os.readlink(step))  # noqa: PTH115, PTH118
            except OSError, ValueError:
                break
    return [
        Path(folder, name)
        for folder, names in names_by_folder.items()
        for name in (sorted(names) if len(names) <= FILES_NAMED_SINGLY else [""])
    ]
