"""Tiny ImageNet's archive. Its `train` has class folders, but `val` and `test` do not."""

from pathlib import Path, PurePosixPath

from zqba.core.errors import InputError
from zqba.core.images import Entry, Label
from zqba.data.collection import Images
from zqba.data.file_tree import FileTree
from zqba.data.folders import open_folder

CLASS_LIST, ANNOTATIONS = "wnids.txt", "val_annotations.txt"


def tiny_imagenet_split(folder: Path) -> Path | None:
    """The folder itself, or its parent if it is `images`, where either needs special reading."""
    folder = folder.absolute()
    split = folder.parent if folder.name == "images" else folder
    is_test = split.name == "test" and (split.parent / CLASS_LIST).exists()
    is_archive = (folder / CLASS_LIST).exists() and (folder / "train").is_dir()
    return split if is_test or is_archive or (split / ANNOTATIONS).exists() else None


def open_tiny_imagenet(folder: Path) -> Images:
    split = tiny_imagenet_split(folder)
    assert split is not None
    if (split / "train").is_dir():
        raise InputError(f"{folder} is all of Tiny ImageNet. Give one split: {folder / 'val'}.")
    images = open_folder(FileTree(folder), use_labels=False)
    if not (split / ANNOTATIONS).exists():
        return images.unlabelled()
    lines = (split / ANNOTATIONS).read_text(encoding="utf-8-sig", errors="replace").splitlines()
    labels = {fields[0]: Label(fields[1]) for line in lines if len(fields := line.split()) > 1}

    def label_of(entry: Entry) -> Label | None:
        return labels.get(PurePosixPath(entry.id).name)

    return images.labelled(label_of)
