"""Image files: one, a folder of them, or a folder of class folders."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from zqba.datasets.collection import Images
from zqba.datasets.decoding import SUFFIXES
from zqba.errors import InputError
from zqba.images import Entry, Label
from zqba.outputs import IMAGE_FOLDER, is_system_file


def open_file(path: Path) -> Images:
    return _from_files(path, path.parent, [(path.name,)], {})


def open_folder(folder: Path) -> Images:
    """All images below a folder, in path order. The first folder of a path names its class."""
    files = sorted(_image_files(folder, ancestors=frozenset()))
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
    source: Path, root: Path, files: list[tuple[str, ...]], labels: Mapping[str, Label | None]
) -> Images:
    entries = []
    for position, parts in enumerate(files):
        image_id = path_id(parts)
        label = folder_label(image_id.partition("/")[0]) if len(parts) > 1 else None
        entries.append(Entry(image_id, labels.get(image_id, label), position))
    return Images(
        name=source.absolute().name,
        entries=entries,
        read=lambda positions: (root.joinpath(*files[position]) for position in positions),
        paths=[source],
    )


def path_id(parts: Sequence[str]) -> str:
    """Bytes that are not valid Unicode are spelled out, or the results could not store the id."""
    return os.fsencode("/".join(parts)).decode(errors="backslashreplace")


def folder_label(name: str) -> Label:
    return Label(index=int(name)) if name.isdecimal() else Label(name=name)


def _image_files(folder: Path, ancestors: frozenset[Path]) -> Iterator[tuple[str, ...]]:
    """Follows links, as datasets are often assembled from them, but not round a loop."""
    real_folder = folder.resolve()
    if real_folder in ancestors:
        return
    for child in list(os.scandir(folder)):
        if is_system_file(child.name):
            continue
        if child.is_dir():
            below = _image_files(folder / child.name, ancestors | {real_folder})
            yield from ((child.name, *parts) for parts in below)
        elif Path(child.name).suffix.lower() in SUFFIXES:
            yield (child.name,)
