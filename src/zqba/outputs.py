"""Writing files and folders so that a failure or a mistyped path loses nothing."""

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

STAGING_PREFIX = ".zqba-partial-"


@contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staging = path.with_name(STAGING_PREFIX + secrets.token_hex(4))
    try:
        staging.touch()
        mode = staging.stat().st_mode
        yield staging
        staging.chmod(mode)  # Some writers swap in a private temporary file.
        staging.replace(path)
    finally:
        staging.unlink(missing_ok=True)


@dataclass(frozen=True)
class FolderFormat:
    """A kind of output folder, recognised by the JSON index at its top."""

    name: str
    version: int
    index_name: str
    listed_files: Callable[[dict[str, Any]], Collection[str]]

    def write_index(self, folder: Path, content: Mapping[str, object]) -> None:
        index = {"format": self.name, "format_version": self.version, **content}
        text = json.dumps(index, indent=2, allow_nan=False)
        with staged_file(folder / self.index_name) as staging:
            staging.write_text(text + "\n", encoding="utf-8")

    def read_index(self, folder: Path) -> dict[str, Any]:
        """Empty if the folder is not of this format."""
        with suppress(OSError, ValueError):
            index = json.loads((folder / self.index_name).read_bytes())
            if isinstance(index, dict) and index.get("format") == self.name:
                return index
        return {}

    @contextmanager
    def staged(self, folder: Path) -> Iterator[Path]:
        """Yields a folder to fill, whose files move into `folder` only if the block succeeds.

        An earlier output of this format is replaced. Anything else in `folder` is refused.
        """
        self._replaceable_files(folder)
        existed = folder.exists()
        # Inside the folder, not beside it: the folder may be a mount point.
        staging = folder / (STAGING_PREFIX + secrets.token_hex(4))
        staging.mkdir(parents=True)
        try:
            yield staging
            for name in self._index_last(self._replaceable_files(folder)):
                (folder / name).unlink()
                for parent in Path(name).parents[:-1]:
                    with suppress(OSError):
                        (folder / parent).rmdir()
            staged = (path for path in staging.rglob("*") if path.is_file())
            for name in self._index_last([path.relative_to(staging).as_posix() for path in staged]):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).replace(folder / name)
        finally:
            shutil.rmtree(staging)
            if not existed and not any(folder.iterdir()):
                folder.rmdir()

    def _index_last(self, names: Collection[str]) -> list[str]:
        return sorted(names, key=lambda name: name == self.index_name)

    def _replaceable_files(self, folder: Path) -> set[str]:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Give -o a new or empty folder.")
        ours: set[str] = set()
        with suppress(LookupError, TypeError):
            if index := self.read_index(folder):
                ours = {self.index_name, *self.listed_files(index)}
        present = _visible_files(folder)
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


def _visible_files(folder: Path) -> set[str]:
    names = set()
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not is_system_file(name)]
        links = [name for name in folders if Path(parent, name).is_symlink()]
        relative = Path(parent).relative_to(folder)
        names |= {(relative / n).as_posix() for n in files + links if not is_system_file(n)}
    return names
