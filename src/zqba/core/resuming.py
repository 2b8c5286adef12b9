"""Letting a job go on after it was stopped or killed.

A job is simply run again from its start, and skips the work that it finds on disk. Work made of
independent pieces, such as chunks of images, stores each finished piece in a `Journal`. Work that
is one long sequence of steps is an `Optimisation`, whose latest state `optimise` keeps in a file.
"""

import hashlib
import json
import struct
import time
import warnings
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import safetensors.numpy
import torch

from zqba.core.errors import InputError, SetupWarning
from zqba.core.progress import say
from zqba.core.storage.tensor_files import TensorFormat

Arrays = dict[str, np.ndarray]
Tensors = dict[str, torch.Tensor]

FORMAT_VERSION = 3
CHECKSUM = struct.Struct("<I")
STATE = TensorFormat("training-state", 1, "Delete it to train afresh.", is_result=False)
LEAST_SAVE_INTERVAL = 10.0  # Seconds.
SAVING_SHARE = 0.02  # Of the time. A large state is saved less often to keep to it.


def prefixed[T](name: object, arrays: Mapping[str, T]) -> dict[str, T]:
    """Puts `name/` before every key, so that several sets of arrays can be stored as one."""
    return {f"{name}/{key}": array for key, array in arrays.items()}


def part[T](name: object, arrays: Mapping[str, T]) -> dict[str, T]:
    """Returns the arrays that were `prefixed` with `name`, under their own keys."""
    prefix = f"{name}/"
    return {key.removeprefix(prefix): a for key, a in arrays.items() if key.startswith(prefix)}


class Journal:
    """The finished pieces of one job, each in a file. Without a folder, it stores nothing.

    A piece's key must name all its inputs, such as the ids and pixels of a chunk of images, so
    that a stored result never answers for other inputs. A file that was cut short is ignored.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder
        if folder is not None:
            folder.mkdir(exist_ok=True)

    @classmethod
    def of_job(cls, workspace: Path, job: Mapping[str, object]) -> Journal:
        """Opens the journal of the job that is described, in a workspace that has been reserved.

        Other jobs' journals are left in the workspace, so that a mistyped option loses no work.
        """
        described = json.dumps({"format version": FORMAT_VERSION, **job}, sort_keys=True)
        folder = workspace / _file_name(described)
        _announce(folder, json.loads(described))
        journal = cls(folder)
        (folder / "job.json").write_text(described)
        return journal

    @property
    def files(self) -> Path:
        """A folder for the output that the job is building."""
        assert self._folder is not None
        (self._folder / "files").mkdir(exist_ok=True)
        return self._folder / "files"

    def path(self, key: str, suffix: str = ".step") -> Path | None:
        return self._folder and self._folder / f"{_file_name(key)}{suffix}"

    def state_file(self, key: str) -> Path | None:
        """Returns a path for `optimise`. A damaged state there is dropped, as any piece is."""
        if (path := self.path(key)) and not STATE.can_read(path):
            path.unlink(missing_ok=True)
        return path

    def has(self, key: str) -> bool:
        return (path := self.path(key)) is not None and path.exists()

    def cached(
        self,
        key: str,
        compute: Callable[[], Arrays],
        usable: Callable[[Arrays], bool] = lambda _: True,
    ) -> Arrays:
        """Returns the stored arrays if they are `usable`, or else computes and stores them."""
        if (stored := self.load(key)) and usable(stored):
            return stored
        self.store(key, arrays := compute())
        return arrays

    def load(self, key: str) -> Arrays | None:
        """Returns None for a piece that is missing, or that a kill or a full disk cut short."""
        if (path := self.path(key)) is None or not path.exists():
            return None
        with path.open("rb") as file:
            checksum, body = file.read(CHECKSUM.size), file.read()
        if not body or checksum != CHECKSUM.pack(zlib.crc32(body)):
            return None
        return {name: array.copy() for name, array in safetensors.numpy.load(body).items()}

    def store(self, key: str, arrays: Arrays) -> None:
        if (path := self.path(key)) is None:
            return
        body = safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})
        with path.open("wb") as file:
            file.writelines([CHECKSUM.pack(zlib.crc32(body)), body])

    def cached_json(self, key: object, compute: Callable[[], Any]) -> Any:
        """Like `cached`, for a key and a result that are both stored as readable JSON."""
        if (path := self.path(json.dumps(key), ".json")) is None:
            return compute()
        with suppress(FileNotFoundError, ValueError):
            return json.loads(path.read_bytes())["answer"]
        answer = compute()
        path.write_text(json.dumps({"question": key, "answer": answer}))
        return answer


NO_JOURNAL = Journal()


class Optimisation(Protocol):
    """Work in a fixed number of steps, which can be saved and restored between any two.

    Its state is some tensors and some JSON. That of its `optimisers` is saved for it.
    """

    steps: int
    settings: dict[str, Any]  # All that the result depends on. Other settings' states are refused.
    optimisers: dict[str, torch.optim.Optimizer]

    def take_step(self, step: int) -> None: ...

    def state(self) -> tuple[Tensors, dict[str, Any]]: ...

    def restore(self, tensors: Tensors, fields: Mapping[str, Any]) -> None: ...


def optimise(
    work: Optimisation, path: Path | None, advance: Callable[[int], None], save_every: int = 0
) -> None:
    """Takes the steps that the state at `path` lacks, and tells `advance` of each.

    With a path, the state is saved every few seconds, or every `save_every` steps and at the end.
    """
    done = _restore(work, path) if path and path.exists() else 0
    advance(done)
    next_save = time.monotonic() + LEAST_SAVE_INTERVAL
    for step in range(done, work.steps):
        work.take_step(step)
        advance(1)
        now, remaining = time.monotonic(), work.steps - step - 1
        is_due = remaining % save_every == 0 if save_every else now >= next_save
        if path and is_due:
            _save(work, step + 1, path)
            next_save = now + max((time.monotonic() - now) / SAVING_SHARE, LEAST_SAVE_INTERVAL)


def _save(work: Optimisation, done: int, path: Path) -> None:
    tensors, fields = work.state()
    for name, optimiser in work.optimisers.items():
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= prefixed(f"{name}/{index}", state)
    fields |= {"settings": work.settings, "step": done}
    STATE.write(path, tensors, {"state": json.dumps(fields)})


def _restore(work: Optimisation, path: Path) -> int:
    """Returns the number of steps that the state at `path` has taken."""
    with STATE.reading(path) as (mapped, metadata):
        fields, settings = json.loads(metadata["state"]), work.settings
        stored = fields["settings"]
        if changed := [key for key in settings | stored if stored.get(key) != settings.get(key)]:
            raise InputError(
                f"{path} is an unfinished training that differs in its {' and '.join(changed)}. "
                "Repeat that command to finish it, or delete the file to train afresh."
            )
        tensors = {name: tensor.clone() for name, tensor in mapped.items()}
        work.restore(tensors, fields)
        for name, optimiser in work.optimisers.items():
            for index, weight in enumerate(optimiser.param_groups[0]["params"]):
                if not (state := part(f"{name}/{index}", tensors)):
                    continue  # No gradient has reached it, as with an unused head.
                # A file stores no memory layout, and the optimisers count on the weight's.
                optimiser.state[weight] = {
                    key: torch.empty_like(weight).copy_(value) if value.ndim else value
                    for key, value in state.items()
                }
        return int(fields["step"])


def _file_name(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _announce(folder: Path, job: Mapping[str, object]) -> None:
    """Tells the user that a stopped job goes on, or why it cannot."""
    if any(folder.glob("*.step")):
        say("Going on from where this command was stopped.")
    elif not folder.exists() and (others := sorted(folder.parent.glob("*/job.json"))):
        with suppress(ValueError):
            earlier = json.loads(others[0].read_bytes())
            changed = ", ".join(key for key in job if earlier.get(key) != job[key])
            message = f"Starting afresh. These changed since the unfinished run: {changed}."
            warnings.warn(message, SetupWarning, stacklevel=1)
