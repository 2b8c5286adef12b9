"""Image files: one, a folder of them, or a folder of class folders."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from zqba.core.errors import InputError
from zqba.core.images import Entry, Label
from zqba.core.storage.folders import IMAGE_FOLDER
from zqba.data.collection import Images
from zqba.data.file_tree import FileTree
from zqba.data.labels import folder_label
from zqba.data.locations import Locations
from zqba.data.metadata import with_metadata_labels
from zqba.data.splits import several_splits, split_folders


def open_file(path: Path) -> Images:
    images = _from_files(path, path.parent, [path.name], {}, {})
    return replace(images, paths=Locations([path]).paths())


def open_folder(tree: FileTree, use_labels: bool) -> Images:
    """All images below a folder, in path order. The first folder of a path names its class."""
    folder = tree.root
    if not tree.files:
        raise InputError(
            f"{folder} holds no images. Give a folder of image files or of class folders, "
            "or a Parquet file."
        )
    # What `perturb` made from a Parquet file or an array has fuller labels than its paths show.
    listed = IMAGE_FOLDER.read_index(folder).get("images", ())
    labels = {image["file"]: image["label"] and Label(**image["label"]) for image in listed}
    images = _from_files(folder, folder, tree.files, labels, tree.unreadable)
    images = replace(images, paths=tree.locations.paths())
    if not use_labels or listed:
        return images
    if splits := split_folders(folder):
        otherwise = ". To take them all as one set, pass --labels TABLE or --no-labels"
        raise several_splits(folder, splits, otherwise)
    if tree.empty_folders and any(entry.label for entry in images.entries):
        # People also keep empty folders on purpose, so that other tools number the classes right.
        empty = ", ".join(map(path_id, tree.empty_folders))
        images = images.with_absence(f"These class folders are empty: {empty}.")
    return with_metadata_labels(images, tree) if tree.metadata else images


def _from_files(
    source: Path,
    root: Path,
    files: Sequence[str],
    labels: Mapping[str, Label | None],
    unreadable: Mapping[int, str],
) -> Images:
    entries = []
    for position, image_id in enumerate(map(path_id, files)):
        first, nested, _ = image_id.partition("/")
        label = labels.get(image_id, folder_label(first) if nested else None)
        entries.append(Entry(image_id, None if position in unreadable else label, position))
    return Images(
        name=source.absolute().name,
        entries=entries,
        read=lambda positions: (root / files[position] for position in positions),
        unreadable=unreadable,
    )


def path_id(relative: str) -> str:
    """Bytes that are not valid Unicode are spelled out, or the results could not store the id."""
    return (
        relative if relative.isascii() else os.fsencode(relative).decode(errors="backslashreplace")
    )
