"""Going on after a kill, by keeping the outcome of each small step in a file.

A job takes the same steps in the same order each time. So it is simply run again from its start,
and `kept` answers from the file for as long as the file lasts. Once a step is finished, its
outcome replaces those of the steps inside it, which keeps the file small.
"""

import hashlib
import json
import os
import shutil
import struct
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

import filelock
import numpy as np
import safetensors.numpy

from zqba.errors import InputError, SetupWarning
from zqba.progress import say

Arrays = dict[str, np.ndarray]

UNFINISHED = ".zqba-unfinished"
FORMAT_VERSION = 2
HEADER = struct.Struct("<HIQI")  # Depth, the step's name, and the outcome's length and checksum.

_current: ContextVar["_Journal | None"] = ContextVar("journal", default=None)


def prefixed(name: object, arrays: Arrays) -> Arrays:
    """For putting several sets of arrays into one. `part` takes one out again."""
    return {f"{name}/{key}": array for key, array in arrays.items()}


def part(name: object, arrays: Arrays) -> Arrays:
    prefix = f"{name}/"
    return {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}


def kept(
    step: str, compute: Callable[[], Arrays], sound: Callable[[Arrays], bool] = lambda _: True
) -> Arrays:
    """What `compute` returns, or returned before the job was stopped if that is still `sound`.

    Skipping `compute` must change nothing else: it may not draw from a shared generator, say.
    """
    journal = _current.get()
    return compute() if journal is None else journal.kept(step, compute, sound)


def has_more() -> bool:
    """Whether finished steps from before a stop lie ahead."""
    journal = _current.get()
    return journal is not None and journal.has_more()


def confirm(description: str, content: bytes) -> None:
    """If `content` is not what it was at this point, all later steps are taken afresh."""
    if _current.get() is None:
        return
    digest = np.frombuffer(hashlib.sha256(content).digest(), np.uint8)

    def unchanged(earlier: Arrays) -> bool:
        if not (same := np.array_equal(earlier["digest"], digest)):
            message = f"{description} changed since the stop, so the work is redone from there."
            warnings.warn(message, SetupWarning, stacklevel=1)
        return same

    kept("confirm", lambda: {"digest": digest}, unchanged)


@contextmanager
def resumable(folder: Path, job: Mapping[str, object]) -> Iterator[Path]:
    """Keeps the steps of the block under `folder`, which is removed once the block succeeds.

    Yields a folder for the job's own files. Another job's steps are left until then, so a
    mistyped option does not cost them.
    """
    described = json.dumps({"format version": FORMAT_VERSION, **job}, sort_keys=True)
    own = folder / hashlib.sha256(described.encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        _announce(folder, own, json.loads(described))
        (own / "files").mkdir(parents=True, exist_ok=True)
        (own / "job.json").write_text(described)
        (own / "steps").touch()
        with (own / "steps").open("r+b") as file:
            token = _current.set(_Journal(file))
            try:
                yield own / "files"
            finally:
                _current.reset(token)
    shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        lock = filelock.FileLock(folder / "lock").acquire(timeout=0)
    except filelock.Timeout:
        raise InputError("Another zqba is writing this output. Wait, or give -o another.") from None
    with lock:
        yield


def _announce(folder: Path, own: Path, job: Mapping[str, object]) -> None:
    if (own / "steps").exists():
        if (own / "steps").stat().st_size:
            say("Going on from where this command was stopped.")
        return
    for other in sorted(folder.glob("*/job.json"))[:1]:
        with suppress(ValueError):
            earlier = json.loads(other.read_bytes())
            changed = ", ".join(key for key in job if earlier.get(key) != job[key])
            message = f"Starting afresh. These changed since the unfinished run: {changed}."
            warnings.warn(message, SetupWarning, stacklevel=1)


class _Journal:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._depth = file, 0

    def has_more(self) -> bool:
        return self._file.tell() < os.fstat(self._file.fileno()).st_size

    def kept(
        self, step: str, compute: Callable[[], Arrays], sound: Callable[[Arrays], bool]
    ) -> Arrays:
        start, name = self._file.tell(), zlib.crc32(step.encode())
        header = self._file.read(HEADER.size)
        depth, *record = HEADER.unpack(header) if len(header) == HEADER.size else (-1,)
        if depth == self._depth and (outcome := self._read(name, *record)) and sound(outcome):
            return outcome
        self._file.seek(start)
        if depth <= self._depth:  # Deeper records are the finished parts of this very step.
            self._file.truncate()
        self._depth += 1
        try:
            outcome = compute()
        finally:
            self._depth -= 1
        body = safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in outcome.items()})
        self._file.seek(start)
        self._file.truncate()
        self._file.writelines([HEADER.pack(self._depth, name, len(body), zlib.crc32(body)), body])
        self._file.flush()
        return outcome

    def _read(self, expected_name: int, name: int, length: int, checksum: int) -> Arrays | None:
        """None for a record that a kill or a full disk cut short."""
        body = self._file.read(length) if name == expected_name else b""
        if not body or zlib.crc32(body) != checksum:
            return None
        return {key: array.copy() for key, array in safetensors.numpy.load(body).items()}
