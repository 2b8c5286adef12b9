"""A stream whose work runs on a Ray cluster.

Each worker prepares the job once, then reads whole shards and cuts them as a local stream does.
Outcomes come back in order to the caller, who alone writes, so Ray can safely redo a lost shard.
"""

import logging
import os
import pickle
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import starmap
from pathlib import Path
from typing import Any, Protocol

from zqba.datasets import Images
from zqba.datasets.streaming import Chunk, Stream, chunks_of
from zqba.errors import InputError, describe
from zqba.extras import import_extra
from zqba.images import Picture
from zqba.journal import has_more
from zqba.models.devices import torch_settings
from zqba.models.identity import Identity
from zqba.progress import say

RETRIES = 3  # Of one shard. By default, Ray would repeat for ever one that exhausts the memory.
SAME_PATHS = "With --ray, every machine needs the same images, models and bank at the same paths."


class Task(Protocol):
    """Work that can say which models and banks it has loaded."""

    @property
    def identities(self) -> Sequence[Identity]: ...

    def __call__(self, pictures: Sequence[Picture], /) -> Any: ...


Prepare = Callable[[], Task]


@dataclass(frozen=True)
class _Job:
    prepare: Prepare
    identities: Sequence[Identity]
    images: Images
    shard_size: int
    directory: Path


@dataclass(frozen=True)
class Cluster:
    address: str
    device: str | None  # Unless it is "cpu", workers take GPUs where the cluster has any.

    def __post_init__(self) -> None:
        # Given these, Ray would start a cluster that is open to the network, or its thin client.
        if self.address in ("", "local") or "://" in self.address:
            raise InputError(
                f"--ray takes HOST:PORT or auto, not {self.address!r}. Start a cluster with "
                "`ray start`, and run zqba on one of its machines."
            )
        import_extra("ray.data", "ray", "--ray")


def cluster_at(address: str | None, device: str | None) -> Cluster | None:
    return None if address is None else Cluster(address, device)


def stream_on(
    cluster: Cluster | None, images: Images, activity: str, prepare: Prepare, *, progress: bool
) -> Stream:
    """`prepare` runs on each worker, and must return the same work that `map` will be given."""
    if cluster is None:
        return Stream(images, activity, progress=progress)
    return _ClusterStream(cluster, prepare, images, activity, progress=progress)


class _ClusterStream(Stream):
    def __init__(self, cluster: Cluster, prepare: Prepare, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._cluster, self._prepare = cluster, prepare

    def _chunks(self, work: Any) -> Generator[Chunk[Any]]:
        done = 0
        # A resumed job reads its finished images here, only to confirm that they are unchanged.
        with closing(super()._chunks(work)) as local:
            while done < len(self.images) and (done % self._shard_size or has_more()):
                yield (chunk := next(local))
                done += len(chunk.entries) + len(chunk.skipped)
        if rest := self.images.entries[done:]:
            images = replace(self.images, entries=rest)
            job = _Job(self._prepare, work.identities, images, self._shard_size, Path.cwd())
            with _connected(self._cluster.address) as ray:
                yield from _run(ray, job, self._cluster.device)


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """A connection that the caller has already made is used, and left open."""
    ray = import_extra("ray", "ray", "--ray")
    if ray.is_initialized():
        yield ray
        return
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise InputError(
            f"Cannot join the Ray cluster at {address} ({describe(error)})."
        ) from error
    try:
        yield ray
    finally:
        ray.shutdown()


def _run(ray: Any, job: _Job, device: str | None) -> Iterator[Chunk[Any]]:
    shards = -(-len(job.images) // job.shard_size)
    resources = ray.cluster_resources()
    gpus = 0 if device == "cpu" else int(resources.get("GPU", 0))
    cpus = int(resources.get("CPU", 0))
    workers = max(min(gpus or cpus, shards), 1)
    try:
        stored = ray.put(job)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            f"A model or the images cannot be sent to the workers ({describe(error)}). "
            "Give them by name or path."
        ) from error
    say(f"Ray: {shards:,} shards, starting on {workers:,} {'GPU' if gpus else 'CPU'} workers.")
    numbers = ray.data.from_items(list(range(shards)), override_num_blocks=shards)
    context = numbers.context
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    rows = numbers.map_batches(
        _Worker,
        batch_size=1,
        fn_constructor_args=[lambda: ray.get(stored)],
        compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=workers, max_size=shards),
        num_cpus=1,
        num_gpus=min(gpus, 1),
        max_task_retries=RETRIES,
    )
    for row in rows.iter_rows():
        # Ray itself pickles all that passes between a cluster's machines, so they are trusted.
        received = pickle.loads(row["chunk"])
        if isinstance(received, InputError):
            raise received
        yield received


class _Worker:
    def __init__(self, fetch_job: Callable[[], _Job]) -> None:
        self._fetch_job = fetch_job

    def __call__(self, batch: Mapping[str, Any]) -> Iterator[dict[str, list[bytes]]]:
        """Bad input is sent back as it is. Raised here, it would arrive as an internal error."""
        try:
            for shard in batch["item"]:
                yield from ({"chunk": [pickle.dumps(chunk)]} for chunk in self._finish(shard))
        except InputError as error:
            yield {"chunk": [pickle.dumps(InputError(f"On a Ray worker: {error} {SAME_PATHS}"))]}

    def _finish(self, shard: int) -> Iterator[Chunk[Any]]:
        job, task = self._prepared
        entries = job.images.entries[shard * job.shard_size : (shard + 1) * job.shard_size]
        for chunk in chunks_of(replace(job.images, entries=entries), job.shard_size, task):
            with torch_settings():
                outcome = chunk.outcome() if chunk.entries else None
            yield chunk._replace(outcome=partial(_itself, outcome))

    @cached_property
    @torch_settings()
    def _prepared(self) -> tuple[_Job, Task]:
        job = self._fetch_job()
        with suppress(OSError):  # Only relative paths need it.
            os.chdir(job.directory)
        task = job.prepare()
        same = starmap(Identity.matches, zip(task.identities, job.identities, strict=False))
        if len(task.identities) != len(job.identities) or not all(same):
            raise InputError("A model or the bank differs from the one that the job started with.")
        return job, task


def _itself(outcome: Any) -> Any:
    return outcome
