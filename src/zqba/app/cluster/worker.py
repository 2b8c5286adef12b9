"""What a Ray worker does: it prepares a job once, and cuts each shard as a local stream does."""

import os
import pickle
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Protocol

import torch

from zqba.core.allocator import release_gaps, tune_for_command
from zqba.core.errors import InputError, describe
from zqba.core.extras import import_extra
from zqba.core.images import Picture
from zqba.data import Images, first_picture
from zqba.data.streaming import chunks_of
from zqba.models.identity import Identity
from zqba.models.runtime import torch_settings

MOST_ATTEMPTS = 4
ADVICE = "With --ray, every machine needs the same code, images, models and bank at the same paths."


class Task(Protocol):
    """The work on a chunk. It says which models and banks it has loaded."""

    @property
    def identities(self) -> Sequence[Identity]: ...

    def __call__(self, pictures: Sequence[Picture], /) -> Any: ...


Rebuild = Callable[[], Task]


@dataclass(frozen=True)
class Job:
    rebuild: Rebuild
    identities: Sequence[Identity]
    images: Images
    shards: Sequence[range]
    directory: Path


class Attempts:
    """Counts how often each shard was started, since Ray would repeat one without end."""

    def __init__(self) -> None:
        self._started: Counter[int] = Counter()

    def start(self, shard: int) -> int:
        self._started[shard] += 1
        return self._started[shard]


def finish(
    stored: Hashable, attempts: Any, cores: int, batch: Mapping[str, Any]
) -> Iterator[dict[str, list[bytes]]]:
    """On a worker. Yields a shard's chunks or, if it has killed too many workers, its number.

    Bad input is sent back too: raised here, it would arrive as an internal error.
    """
    ray = import_extra("ray", "ray", "--ray")
    try:
        for number in batch["item"].tolist():
            if ray.get(attempts.start.remote(number)) > MOST_ATTEMPTS:
                yield _row(number)
                return
            job, task = _prepared(stored, cores)
            for chunk in chunks_of(job.images, [job.shards[number]], task):
                with torch_settings():
                    outcome = chunk.outcome() if chunk.entries else None
                yield _row(chunk._replace(outcome=partial(_itself, outcome)))
                release_gaps()
    except InputError as error:
        yield _row(InputError(f"On a Ray worker: {error}"))
    except MemoryError as error:
        yield _row(MemoryError(f"On a Ray worker: {error}"))


def _row(content: object) -> dict[str, list[bytes]]:
    return {"chunk": [pickle.dumps(content)]}


@lru_cache(maxsize=1)
@torch_settings()
def _prepared(stored: Hashable, cores: int) -> tuple[Job, Task]:
    ray = import_extra("ray", "ray", "--ray")
    torch.set_num_threads(cores)
    tune_for_command()
    try:
        job = ray.get(stored)
    except ray.exceptions.RaySystemError as error:  # Ray would try again without end.
        raise InputError(
            f"Cannot unpack the job ({describe(error.client_exc)}). {ADVICE}"
        ) from error
    with suppress(OSError):  # Only relative paths need it.
        os.chdir(job.directory)
    try:
        first_picture(job.images)  # Otherwise a worker without the images would skip them all.
        task = job.rebuild()
    except InputError as error:
        raise InputError(f"{error} {ADVICE}") from error
    same = map(Identity.is_copy_of, task.identities, job.identities)
    if len(task.identities) != len(job.identities) or not all(same):
        raise InputError(f"A model or the bank differs from the first machine's. {ADVICE}")
    return job, task


def _itself(outcome: Any) -> Any:
    return outcome
