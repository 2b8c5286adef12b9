"""Output folders, written so that a failure or a mistyped path loses nothing."""

import filecmp
import json
import os
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zqba.core.errors import InputError
from zqba.core.storage import atomic
from zqba.core.storage.atomic import SWAP, is_system_file, staged_file
from zqba.core.storage.locking import UNFINISHED, reserve

EARLIER = "an earlier output"


@dataclass(frozen=True)
class FolderFormat:
    """A kind of output folder, recognised by the JSON index at its top.

    A job writes one inside `reserve`: it fills a folder in the workspace, and then calls `publish`.
    """

    name: str
    version: int
    index_name: str
    listed_files: Callable[[dict[str, Any]], Collection[str]]  # The files that an index lists.
    summary: Callable[[dict[str, Any]], str]  # What to call such an output, given its index.

    def write_index(
        self,
        folder: Path,
        content: Mapping[str, object],
        as_json: Callable[[Any], object] | None = None,
    ) -> None:
        """Writes the index. `as_json` converts objects one at a time, which saves memory."""
        index = {"format": self.name, "format_version": self.version, **content}
        with staged_file(folder / self.index_name) as staging, staging.open("w") as file:
            json.dump(index, file, indent=2, allow_nan=False, default=as_json)
            file.write("\n")

    def read_index(self, folder: Path) -> dict[str, Any]:
        """Returns the folder's index, which is empty if the folder is not of this format."""
        if (folder / SWAP).exists():
            raise InputError(
                f"{folder} holds only a part of its files, because zqba was stopped while it moved "
                "them into place. Repeat the command that wrote it."
            )
        try:
            index = json.loads((folder / self.index_name).read_bytes())
        except OSError, ValueError:
            return {}
        if not isinstance(index, dict) or index.get("format") != self.name:
            return {}
        if index.get("format_version") not in range(1, self.version + 1):
            raise InputError(
                f"{folder} has format {index.get('format_version')}, and this zqba reads up to "
                f"{self.version}. Upgrade zqba."
            )
        return index

    def mark_outdated(self, folder: Path) -> dict[str, Any]:
        """Marks any output in `folder` as outdated until a job succeeds, and returns its index."""
        index = {} if (folder / SWAP).exists() else self.read_index(folder)
        if index:
            (folder / UNFINISHED).mkdir(exist_ok=True)
        return index

    @contextmanager
    def reserve(self, folder: Path) -> Iterator[Path]:
        """Reserves `folder` for one job, and yields a hidden workspace inside it.

        A folder that holds anything but an earlier output of this format is refused. If the job
        fails in any way, an earlier output stays, and is marked as outdated.
        """
        interrupted = (folder / SWAP).exists()
        has_output = interrupted or bool(self._own_files(folder, self.mark_outdated(folder)))
        # Inside the folder, not beside it: the folder may be a mount point.
        with reserve(folder / UNFINISHED, keep_on_failure=has_output):
            if interrupted:
                atomic.exchange_one_by_one(folder, EARLIER)
            yield folder / UNFINISHED

    @contextmanager
    def staged(self, folder: Path) -> Iterator[Path]:
        """Yields a folder to fill, whose files move into `folder` only if the block succeeds."""
        with (
            self.reserve(folder) as workspace,
            tempfile.TemporaryDirectory(dir=workspace) as parent,
        ):
            (staging := Path(parent, "files")).mkdir()
            yield staging
            self.publish(staging, folder)

    def publish(self, staging: Path, folder: Path) -> None:
        """Moves the files of `staging` into `folder`. An earlier output that differs is kept."""
        index = self.read_index(folder)
        old = self._own_files(folder, index)
        if old == set(_files(staging)) and all(
            filecmp.cmp(folder / name, staging / name, shallow=False) for name in old
        ):
            return
        earlier = EARLIER
        with suppress(LookupError, TypeError):  # The index may be damaged.
            earlier = self.summary(index)
        atomic.replace_folder(folder, staging, earlier)

    def _own_files(self, folder: Path, index: dict[str, Any]) -> set[str]:
        """Lists the files of an earlier output, and refuses a folder that holds any other."""
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Give -o a new or empty folder.")
        ours: set[str] = set()
        with suppress(LookupError, TypeError):  # A damaged index vouches for nothing.
            if index:
                ours = {self.index_name, *self.listed_files(index)}
        present = set(_files(folder))
        if foreign := present - ours:
            raise InputError(
                f"{folder} holds {min(foreign)}, which this command did not write. "
                "Give -o a new or empty folder."
            )
        return present


def _run_summary(index: dict[str, Any]) -> str:
    targets = ", ".join(target["name"] for target in index["settings"]["targets"])
    return f"a run of {targets} on {index['settings']['images']}"


IMAGE_FOLDER = FolderFormat(
    "zqba-images",
    1,
    "manifest.json",
    lambda index: [image["file"] for image in index["images"]],
    lambda index: f"copies of {index['source']} that {index['attack']['name']} attacked",
)
RUN_FOLDER = FolderFormat("zqba-run", 1, "summary.json", lambda index: index["files"], _run_summary)


def _files(folder: Path) -> Iterator[str]:
    """Yields the relative path of each visible file. A link to a folder counts as a file."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not is_system_file(name)]
        links = [name for name in folders if Path(parent, name).is_symlink()]
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        yield from (prefix + name for name in files + links if not is_system_file(name))


def folders_of(files: Collection[str]) -> list[Path]:
    """Returns the folders that hold these files, each after its own parent."""
    direct = {Path(parent) for parent in {name.rpartition("/")[0] for name in files}}
    return sorted({above for parent in direct for above in (parent, *parent.parents)} - {Path()})
