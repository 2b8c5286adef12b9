"""Naming the images of a dataset after their files, where it records those."""

import os
from collections.abc import Sequence
from pathlib import Path

from zqba.core.images import Entry, Label
from zqba.data.collection import class_folder, row_entries

LONGEST_FOLDERS = 255  # In bytes. So much is always allowed for one folder, and in a path.


def named_entries(labels: Sequence[Label | None], names: Sequence[str | None]) -> list[Entry]:
    """Lists images under these names or, unless each has one of its own, by their rows."""
    if len(set(filter(None, names))) < len(labels):
        return row_entries(labels)
    return [Entry(name or "", labels[row], row) for row, name in enumerate(names)]


def stored_entries(labels: Sequence[Label | None], files: Sequence[str | None]) -> list[Entry]:
    """Lists the images of a table. As with a row, a bare name gets the folder of its class."""
    names = [file and _safe_name(file) for file in files]
    pairs = zip(names, labels, strict=False)
    return named_entries(
        labels, [n if not n or "/" in n else class_folder(x) + n for n, x in pairs]
    )


def relative_names(files: Sequence[str]) -> list[str]:
    """Names files on this machine, each from the folder that holds them all."""
    paths = [os.path.abspath(file) for file in files]  # noqa: PTH100 (`Path` would keep "..".)
    if not paths:
        return []
    root = os.path.commonpath(list(set(map(os.path.dirname, paths))))
    return [path_id(Path(path.removeprefix(root).lstrip(os.sep)).as_posix()) for path in paths]


def path_id(relative: str) -> str:
    """Spells out the bytes of a path that are not valid Unicode, which results could not store."""
    if relative.isascii():
        return relative
    return os.fsencode(relative).decode(errors="backslashreplace")


def _safe_name(file: str) -> str | None:
    """Keeps only the last part of a path that is absolute or leads upwards.

    A name becomes the path of an output, and goes into reports that are passed on.
    """
    inside = file.partition("::")[0]  # Hugging Face writes zip://a.png::ARCHIVE.
    parts = [part for part in inside.replace("\\", "/").split("/") if part != "."] or [""]
    folders = parts[:-1]
    is_long = len("/".join(folders).encode()) > LONGEST_FOLDERS
    if any(f in ("", "..") or ":" in f for f in folders) or is_long:
        folders = []
    is_usable = parts[-1] not in ("", "..") and parts[-1][1:2] != ":" and "\0" not in inside
    return "/".join([*folders, parts[-1]]) if is_usable else None
