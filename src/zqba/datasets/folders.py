"""Image files: one, a folder of them, or a folder of class folders."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from pathlib import Path

from zqba.datasets.collection import Images
from zqba.datasets.decoding import SUFFIXES
from zqba.errors import InputError
from zqba.images import Entry, Label
from zqba.outputs import IMAGE_FOLDER, is_system_file


def open_file(path: Path) -> Images:
    return _from_files(path, path.parent, [path.name], {})


def open_folder(folder: Path) -> Images:
    """All images below a folder, in path order. The first folder of a path names its class."""
    files = list(_image_files(folder, ancestors=frozenset()))
    if not files:
        raise InputError(
            f"{folder} holds no images. Give a folder of image files or of class folders, "
            "or a Parquet file."
        )
    # What `perturb` made from a Parquet file or an array has fuller labels than its paths show.
    listed = IMAGE_FOLDER.read_index(folder).get("images", ())
    labels = {image["file"]: image["label"] and Label(**image["label"]) for image in listed}
    return _from_files(folder, folder, files, labels)


def _from_files(
    source: Path, root: Path, files: Sequence[str], labels: Mapping[str, Label | None]
) -> Images:
    entries = []
    for position, image_id in enumerate(map(path_id, files)):
        first, nested, _ = image_id.partition("/")
        label = folder_label(first) if nested else None
        entries.append(Entry(image_id, labels.get(image_id, label), position))
    return Images(
        name=source.absolute().name,
        entries=entries,
        read=lambda positions: (root / files[position] for position in positions),
        paths=[source],
    )


def path_id(relative: str) -> str:
    """Bytes that are not valid Unicode are spelled out, or the results could not store the id."""
    return (
        relative if relative.isascii() else os.fsencode(relative).decode(errors="backslashreplace")
    )


@lru_cache(maxsize=2**16)  # So that the images of a class share one.
def folder_label(name: str) -> Label:
    return Label(index=int(name)) if name.isdecimal() else Label(name=name)


def _image_files(folder: Path, ancestors: frozenset[Path]) -> Iterator[str]:
    """Follows links, as datasets are often assembled from them, but not round a loop."""
    real_folder = folder.resolve()
    if real_folder in ancestors:
        return
    for child in sorted(os.scandir(folder), key=attrgetter("name")):
        if is_system_file(child.name):
            continue
        if child.is_dir():
            below = _image_files(folder / child.name, ancestors | {real_folder})
            yield from (f"{child.name}/{file}" for file in below)
        elif child.name.lower().endswith(SUFFIXES):
            yield child.name
