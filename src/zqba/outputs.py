"""Output folders, written so that a failure or a mistyped path loses nothing."""

import json
import os
import secrets
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zqba.errors import InputError
from zqba.staging import STAGING_PREFIX, staged_file

MOVING = ".zqba-moving"


@dataclass(frozen=True)
class FolderFormat:
    """A kind of output folder, recognised by the JSON index at its top."""

    name: str
    version: int
    index_name: str
    listed_files: Callable[[dict[str, Any]], Collection[str]]

    def write_index(
        self,
        folder: Path,
        content: Mapping[str, object],
        as_json: Callable[[Any], object] | None = None,
    ) -> None:
        """`as_json` converts other objects one at a time, so a long list is never held twice."""
        index = {"format": self.name, "format_version": self.version, **content}
        with staged_file(folder / self.index_name) as staging, staging.open("w") as file:
            json.dump(index, file, indent=2, allow_nan=False, default=as_json)
            file.write("\n")

    def read_index(self, folder: Path) -> dict[str, Any]:
        """Empty if the folder is not of this format."""
        try:
            index = json.loads((folder / self.index_name).read_bytes())
        except (OSError, ValueError):
            return {}
        if not isinstance(index, dict) or index.get("format") != self.name:
            return {}
        if index.get("format_version") not in range(1, self.version + 1):
            raise InputError(
                f"{folder} has format {index.get('format_version')}, and this zqba reads up to "
                f"{self.version}. Upgrade zqba."
            )
        return index

    @contextmanager
    def staged(self, folder: Path) -> Iterator[Path]:
        """Yields a folder to fill, whose files move into `folder` only if the block succeeds.

        An earlier output of this format is replaced. Anything else in `folder` is refused.
        """
        self.replaceable_files(folder)
        existed = folder.exists()
        # Inside the folder, not beside it: the folder may be a mount point.
        staging = folder / (STAGING_PREFIX + secrets.token_hex(4))
        staging.mkdir(parents=True)
        try:
            yield staging
            self.publish(staging, folder)
        finally:
            shutil.rmtree(staging)
            if not existed and not any(folder.iterdir()):
                folder.rmdir()

    def publish(self, staging: Path, folder: Path) -> None:
        """Moves the files of `staging` into `folder`, in the place of an earlier output."""
        old, new = self.replaceable_files(folder), set(_files(staging))
        # Killed in the middle, the folder has no index, and this list says which files are ours.
        with staged_file(folder / MOVING) as listing:
            listing.write_text(json.dumps([*old, *new]))
        for name in reversed(self._index_last(old)):
            (folder / name).unlink()
        for parent in reversed(folders_of(old)):
            with suppress(OSError):
                (folder / parent).rmdir()
        for parent in folders_of(new):
            (folder / parent).mkdir(exist_ok=True)
        for name in self._index_last(new):
            (staging / name).replace(folder / name)
        (folder / MOVING).unlink()

    def _index_last(self, names: Collection[str]) -> list[str]:
        return sorted(names, key=lambda name: name == self.index_name)

    def replaceable_files(self, folder: Path) -> set[str]:
        """Refuses a folder that holds any other."""
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Give -o a new or empty folder.")
        ours: set[str] = set()
        with suppress(LookupError, TypeError):
            if index := self.read_index(folder):
                ours = {self.index_name, *self.listed_files(index)}
        with suppress(OSError, ValueError, TypeError):
            ours.update(json.loads((folder / MOVING).read_bytes()))
        present = set(_files(folder, hidden=is_system_file))
        if foreign := present - ours:
            raise InputError(
                f"{folder} holds {min(foreign)}, which this command did not write. "
                "Give -o a new or empty folder."
            )
        return present


IMAGE_FOLDER = FolderFormat(
    "zqba-images", 1, "manifest.json", lambda index: [image["file"] for image in index["images"]]
)
RUN_FOLDER = FolderFormat("zqba-run", 1, "summary.json", lambda index: index["files"])


def is_system_file(name: str) -> bool:
    """Whether a file or folder is hidden, or is one that file managers and archivers leave."""
    return name.startswith(".") or name.casefold() in {"thumbs.db", "desktop.ini", "__macosx"}


def _files(folder: Path, hidden: Callable[[str], bool] = lambda _: False) -> Iterator[str]:
    """By relative path. A link to a folder counts as a file."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not hidden(name)]
        links = [name for name in folders if Path(parent, name).is_symlink()]
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        yield from (prefix + name for name in files + links if not hidden(name))


def folders_of(files: Collection[str]) -> list[Path]:
    """Those that hold the files, each after its own parent."""
    direct = {Path(parent) for parent in {name.rpartition("/")[0] for name in files}}
    return sorted({above for parent in direct for above in (parent, *parent.parents)} - {Path()})
