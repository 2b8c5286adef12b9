"""A stream whose work runs on a Ray cluster, one task for each shard of images.

Outcomes come back in order to the caller, who alone writes, so a lost shard can safely be redone.
"""

import logging
import os
import pickle
import re
import socket
import sys
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterator, Sequence
from contextlib import closing, redirect_stdout, suppress
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch

from zqba.core.allocator import release_gaps, tune_for_command
from zqba.core.errors import InputError, describe
from zqba.core.extras import import_extra
from zqba.core.images import Picture
from zqba.core.progress import say
from zqba.data import Images, first_picture
from zqba.data.streaming import Chunk, ShardSizes, Stream, chunks_of
from zqba.models.identity import Identity
from zqba.models.runtime import torch_settings

CONNECTING_SECONDS = 10
MOST_ATTEMPTS = 4
ADVICE = "With --ray, every machine needs the same code, images, models and bank at the same paths."

_joined: str | None = None  # As the caller spelled it, which may not be as Ray does.


class ChunkWork(Protocol):
    """The work on a chunk. It says which models and banks it has loaded."""

    @property
    def identities(self) -> Sequence[Identity]: ...

    def __call__(self, pictures: Sequence[Picture], /) -> Any: ...


class Job(NamedTuple):
    """All that a worker is sent."""

    rebuild: Callable[[], ChunkWork]
    identities: Sequence[Identity]
    images: Images
    sizes: ShardSizes
    directory: Path


def check_address(address: str | None) -> None:
    """Allows only HOST:PORT or auto. For others, Ray may start a cluster open to the network."""
    if address is None:
        return
    if not re.fullmatch(r"auto|[^/\s]+:\d{1,5}", str(address)):
        raise InputError(
            f"--ray takes HOST:PORT or auto, not {address!r}. Start a cluster with `ray start`, "
            "and run zqba on one of its machines."
        )
    import_extra("ray", "ray", "--ray")


class ClusterStream(Stream):
    """A stream whose chunks are worked on by a Ray cluster.

    Each worker calls `rebuild`, which must return the same work that `map` is given here.
    Unless `device` is "cpu", workers take GPUs where the cluster has any.
    """

    def __init__(
        self, address: str, device: str | None, rebuild: Callable[[], ChunkWork], **stream: Any
    ) -> None:
        super().__init__(**stream)
        self._address, self._device, self._rebuild = address, device, rebuild

    def _chunks(self, shards: Sequence[range], work: Any, _: bool) -> Generator[Chunk[Any]]:
        done, starts = 0, {shard.start for shard in shards}
        # A resumed job reads its finished images here, only to confirm that they are unchanged.
        with closing(chunks_of(self.images, shards, self._sizes, work)) as local:
            for chunk in local:
                if done in starts and chunk.entries and not self.journal.has(chunk.key):
                    break
                yield chunk
                done += len(chunk.entries) + len(chunk.skipped)
        if rest := [shard for shard in shards if shard.start >= done]:
            job = Job(self._rebuild, work.identities, self.images, self._sizes, Path.cwd())
            with redirect_stdout(sys.stderr):  # Ray prints news of lost nodes.
                yield from _distribute(_connect(self._address), job, rest, self._device)


def _connect(address: str) -> Any:
    """Joins the cluster, unless this process has. The connection stays open for later calls."""
    global _joined
    ray = import_extra("ray", "ray", "--ray")
    try:
        if address != "auto":  # Ray would go on trying for many minutes.
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), CONNECTING_SECONDS).close()
        if not ray.is_initialized():
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            _joined = address
    except (OSError, OverflowError, RuntimeError, ValueError) as error:
        raise InputError(
            f"Cannot join the Ray cluster at {address} ({describe(error)})."
        ) from error
    if address not in ("auto", _joined, current := ray.get_runtime_context().gcs_address):
        raise InputError(
            f'This process has joined the cluster at {current}. Give ray="auto" to use that one, '
            "or call ray.shutdown() first."
        )
    return ray


def _distribute(
    ray: Any, job: Job, shards: Sequence[range], device: str | None
) -> Iterator[Chunk[Any]]:
    machines = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cores_per_gpu = [int(m.get("CPU", 0) // m["GPU"]) for m in machines if m.get("GPU")]
    on_gpus = device != "cpu" and any(cores_per_gpu)
    cores = min(filter(None, cores_per_gpu)) if on_gpus else 1
    try:
        stored = ray.put(job)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"A model or the images cannot be sent to the workers "
            f"({describe(error.__cause__ or error)}). Give them by name or path."
        ) from error
    say(f"Shards for the cluster's {'GPUs' if on_gpus else 'cores'}: {len(shards):,}")

    # Retries are counted here, since Ray repeats a task that runs out of memory without end.
    # `max_calls=0` keeps a GPU's process, with its loaded models, from one shard to the next.
    remote = ray.remote(num_cpus=cores, num_gpus=int(on_gpus), max_retries=0, max_calls=0)
    # In a tuple, the job is passed by reference, and each worker fetches it only once.
    start = partial(remote(_work_on).remote, (stored,), cores)
    workers = int(ray.cluster_resources().get("GPU" if on_gpus else "CPU", 0))
    unstarted = map(start, shards)
    started = deque(islice(unstarted, 2 * workers + 2))
    # After an error, these few shards are left to end. If `ray.cancel` meets a task that has just
    # finished, Ray may abort this whole process.
    for shard in shards:
        yield from _await(ray, started[0], partial(start, shard), job, shard)
        started.popleft()
        started.extend(islice(unstarted, 1))


def _await(ray: Any, task: Any, restart: Callable[[], Any], job: Job, shard: range) -> Any:
    """Returns a shard's chunks, and starts it again each time that its worker is lost."""
    for attempt in range(MOST_ATTEMPTS):
        try:
            # Ray itself pickles all that passes between a cluster's machines, so they are trusted.
            return pickle.loads(ray.get(restart() if attempt else task))
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, InputError | MemoryError):
                kind = InputError if isinstance(error.cause, InputError) else MemoryError
                raise kind(f"On a Ray worker: {error.cause}") from None
            raise
        except ray.exceptions.RayError:
            continue
    first, last = (job.images.entries[position].id for position in (shard[0], shard[-1]))
    raise InputError(
        f"Workers died {MOST_ATTEMPTS} times on the shard from {first} to {last}. One of those "
        f"{len(shard)} images may crash a model, or the workers may lack memory: see Ray's logs. "
        "When that is fixed, repeat the command to go on."
    )


def _work_on(stored: tuple[Hashable], cores: int, shard: range) -> bytes:
    """Runs on a worker. Pickled here, the outcomes do not stay pinned in Ray's object store."""
    tune_for_command()
    with torch_settings():
        job, task = _load_job(stored[0], cores)
        finished = []
        for chunk in chunks_of(job.images, [shard], job.sizes, task):
            outcome = chunk.compute() if chunk.entries else None
            finished.append(chunk._replace(compute=partial(_itself, outcome)))
            release_gaps()
    return pickle.dumps(finished)


@lru_cache(maxsize=1)
def _load_job(stored: Hashable, cores: int) -> tuple[Job, ChunkWork]:
    ray = import_extra("ray", "ray", "--ray")
    torch.set_num_threads(cores)
    try:
        job = ray.get(stored)
    except ray.exceptions.RaySystemError as error:
        raise InputError(
            f"Cannot unpack the job ({describe(error.client_exc)}). {ADVICE}"
        ) from None
    with suppress(OSError):  # Only relative paths need it.
        os.chdir(job.directory)
    try:
        first_picture(job.images)  # Otherwise a worker without the images would skip them all.
        task = job.rebuild()
    except InputError as error:
        raise InputError(f"{error} {ADVICE}") from error
    same = map(Identity.is_copy_of, task.identities, job.identities, strict=True)
    if len(task.identities) != len(job.identities) or not all(same):
        raise InputError(f"A model or the bank differs from the first machine's. {ADVICE}")
    return job, task


def _itself(outcome: Any) -> Any:
    return outcome
