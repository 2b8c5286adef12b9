"""Tiny ImageNet's archive. Its `train` has class folders, but `val` and `test` do not."""

from posixpath import basename

from zqba.core.errors import InputError
from zqba.core.images import Label
from zqba.data.collection import Images
from zqba.data.sources import Request
from zqba.data.sources.folder import open_folder


def open_tiny_imagenet(request: Request) -> Images | None:
    """Lists `val` or `test`, or the folder `images` in either, and refuses the whole archive."""
    if (folder := request.path) is None or not folder.is_dir():
        return None
    if (folder / "wnids.txt").exists() and (folder / "train").is_dir():
        raise InputError(f"{folder} is all of Tiny ImageNet. Give one split: {folder / 'val'}.")
    split = folder.absolute().parent if folder.absolute().name == "images" else folder.absolute()
    if (annotations := split / "val_annotations.txt").exists():
        lines = annotations.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    elif split.name == "test" and (split.parent / "wnids.txt").exists():
        lines = []
    else:
        return None
    labels = {fields[0]: Label(fields[1]) for line in lines if len(fields := line.split()) > 1}
    images = open_folder(folder, request._replace(use_labels=False))
    return images.labelled(lambda entry: labels.get(basename(entry.id)))
