"""Going on after a kill, by keeping the outcome of each finished step in a file of its own.

A job is simply run again from its start. A step is known by a key that names all its inputs, such
as the ids and pixels of a chunk of images, so a stored outcome never answers for other inputs.
"""

import hashlib
import json
import shutil
import struct
import warnings
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors.numpy

from zqba.core.errors import SetupWarning
from zqba.core.progress import say

Arrays = dict[str, np.ndarray]

FORMAT_VERSION = 3
CHECKSUM = struct.Struct("<I")


def prefixed(name: object, arrays: Arrays) -> Arrays:
    """For putting several sets of arrays into one. `part` takes one out again."""
    return {f"{name}/{key}": array for key, array in arrays.items()}


def part(name: object, arrays: Arrays) -> Arrays:
    prefix = f"{name}/"
    return {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}


class Journal:
    """The finished steps of one job. Without a folder, it keeps nothing."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    @classmethod
    def of_job(cls, workspace: Path, job: Mapping[str, object]) -> "Journal":
        """Opens the journal of the job that is described, in a workspace that has been claimed.

        Other jobs' steps are left in the workspace, so that a mistyped option does not cost them.
        """
        described = json.dumps({"format version": FORMAT_VERSION, **job}, sort_keys=True)
        folder = workspace / _file_name(described)
        _announce(folder, json.loads(described))
        folder.mkdir(exist_ok=True)
        (folder / "job.json").write_text(described)
        return cls(folder)

    @property
    def files(self) -> Path:
        """A folder for the output that the job is building."""
        assert self._folder is not None
        (self._folder / "files").mkdir(exist_ok=True)
        return self._folder / "files"

    def has(self, key: str) -> bool:
        return self._folder is not None and self._path(key).exists()

    def cached(
        self,
        key: str,
        compute: Callable[[], Arrays],
        usable: Callable[[Arrays], bool] = lambda _: True,
    ) -> Arrays:
        """Returns what `compute` returns, or what it returned before a stop if that is `usable`."""
        if self._folder is None:
            return compute()
        if self.has(key) and (stored := _load(self._path(key))) and usable(stored):
            return stored
        outcome = compute()
        body = safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in outcome.items()})
        with self._path(key).open("wb") as file:
            file.writelines([CHECKSUM.pack(zlib.crc32(body)), body])
        return outcome

    def discard(self) -> None:
        if self._folder is not None:
            shutil.rmtree(self._folder)

    def _path(self, key: str) -> Path:
        assert self._folder is not None
        return self._folder / f"{_file_name(key)}.step"


NO_JOURNAL = Journal()


def _file_name(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _load(path: Path) -> Arrays | None:
    """None for a file that a kill or a full disk cut short."""
    with path.open("rb") as file:
        checksum, body = file.read(CHECKSUM.size), file.read()
    if not body or checksum != CHECKSUM.pack(zlib.crc32(body)):
        return None
    return {key: array.copy() for key, array in safetensors.numpy.load(body).items()}


def _announce(folder: Path, job: Mapping[str, object]) -> None:
    if folder.exists():
        if any(folder.glob("*.step")):
            say("Going on from where this command was stopped.")
        return
    for other in sorted(folder.parent.glob("*/job.json"))[:1]:
        with suppress(ValueError):
            earlier = json.loads(other.read_bytes())
            changed = ", ".join(key for key in job if earlier.get(key) != job[key])
            message = f"Starting afresh. These changed since the unfinished run: {changed}."
            warnings.warn(message, SetupWarning, stacklevel=1)
