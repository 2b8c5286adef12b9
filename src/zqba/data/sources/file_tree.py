"""Listing the images below a folder, along with whatever may be images and cannot be read."""

import os
from collections.abc import Collection
from operator import attrgetter
from pathlib import Path

from zqba.core.errors import InputError
from zqba.core.storage.atomic import is_system_file
from zqba.data.decoding import formats
from zqba.data.labels.metadata import METADATA_NAMES

# Python's own tools for making and removing folders recurse, and fail near 1,000 levels.
MAX_DEPTH = 100


class FileTree:
    """The contents of a folder, by relative path and in path order.

    Links are followed, as datasets are often assembled from them, but not round a loop.
    """

    def __init__(self, root: Path) -> None:
        self.files: list[str] = []  # The images, and the files and folders in `unreadable`.
        self.unreadable: dict[int, str] = {}  # The reason, by position in `files`.
        self.empty_folders: list[str] = []  # Those at the top, where class folders are.
        self.metadata: list[str] = []
        self.parquet: list[Path] = []
        self.links: list[str] = []  # The whole paths of those that lead to any of `files`.
        try:
            self._add_folder(root, "", ())
        except OSError as error:
            raise InputError(
                f"{root} cannot be listed ({error.strerror}). Check its permissions."
            ) from error

    def _add_folder(self, folder: Path, prefix: str, ancestors: Collection[Path]) -> None:
        real_folder = folder.resolve()
        if real_folder in ancestors:
            return
        if len(ancestors) > MAX_DEPTH:
            reason = f"it is a folder nested deeper than the limit of {MAX_DEPTH} levels"
            self._skip(prefix.removesuffix("/"), reason)
            return
        ancestors = {*ancestors, real_folder}
        for child in sorted(os.scandir(folder), key=attrgetter("name")):
            if is_system_file(child.name) or child.name == "lost+found":
                continue
            relative, listed = prefix + child.name, len(self.files)
            try:
                if child.is_dir():
                    self._add_folder(folder / child.name, f"{relative}/", ancestors)
                    if not prefix and not any(Path(child).iterdir()):
                        self.empty_folders.append(relative)
                else:
                    self._add_file(child, relative)
            except OSError as error:
                self._skip(relative, f"it could not be opened ({error.strerror})")
            if child.is_symlink() and len(self.files) > listed:
                self.links.append(child.path)

    def _add_file(self, file: os.DirEntry[str], relative: str) -> None:
        has_image_suffix = formats.has_image_suffix(file.name)
        if file.name in METADATA_NAMES:
            self.metadata.append(relative)
        elif file.name.lower().endswith(".parquet"):
            self.parquet.append(Path(file))
        elif file.name.lower().endswith(formats.SIDE_SUFFIXES):
            return
        elif not file.is_file():
            # Its name cannot show whether a broken link led to an image or to a class folder.
            if not Path(file).exists():
                self._skip(relative, "it is a link to a file or folder that does not exist")
            elif has_image_suffix:
                self._skip(relative, "it is a pipe or a device, not a file")
        elif has_image_suffix:
            self.files.append(relative)
        elif reason := formats.unread_format(file.path):
            self._skip(relative, reason)
        elif formats.format_of(file.path):
            self.files.append(relative)
        elif formats.may_be_image(Path(file)):
            self._skip(relative, "it has no suffix, and is not in an image format that zqba reads")

    def _skip(self, relative: str, reason: str) -> None:
        self.unreadable[len(self.files)] = reason
        self.files.append(relative)
