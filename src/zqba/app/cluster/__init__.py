"""A stream whose work runs on a Ray cluster.

Outcomes come back in order to the caller, who alone writes, so Ray can safely redo a lost shard.
"""

import logging
import pickle
import re
import socket
import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

from zqba.app.cluster.worker import MOST_ATTEMPTS, Attempts, Job, Rebuild, finish
from zqba.core.errors import InputError, describe
from zqba.core.extras import import_extra
from zqba.core.progress import say
from zqba.data.streaming import Chunk, Stream, chunks_of

CONNECTING_SECONDS = 10

_joined: str | None = None  # As the caller spelled it, which may not be as Ray does.


def check_address(address: str | None) -> None:
    """Given any other kind of address, Ray may start a cluster that is open to the network."""
    if address is None:
        return
    if not re.fullmatch(r"auto|[^/\s]+:\d{1,5}", str(address)):
        raise InputError(
            f"--ray takes HOST:PORT or auto, not {address!r}. Start a cluster with `ray start`, "
            "and run zqba on one of its machines."
        )
    import_extra("ray.data", "ray", "--ray")


class ClusterStream(Stream):
    """Each worker calls `rebuild`, which must return the same task that `map` is given here.

    Unless `device` is "cpu", workers take GPUs where the cluster has any.
    """

    def __init__(
        self, address: str, device: str | None, rebuild: Rebuild, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._address, self._device, self._rebuild = address, device, rebuild

    def _chunks(self, shards: Sequence[range], work: Any, _: bool) -> Generator[Chunk[Any]]:
        done, starts = 0, {shard.start for shard in shards}
        # A resumed job reads its finished images here, only to confirm that they are unchanged.
        with closing(chunks_of(self.images, shards, work)) as local:
            for chunk in local:
                if done in starts and chunk.entries and not self.journal.has(chunk.key):
                    break
                yield chunk
                done += len(chunk.entries) + len(chunk.skipped)
        if rest := [shard for shard in shards if shard.start >= done]:
            job = Job(self._rebuild, work.identities, self.images, rest, Path.cwd())
            with redirect_stdout(sys.stderr):  # Ray prints news of lost nodes.
                yield from _run(_connect(self._address), job, self._device)


def _connect(address: str) -> Any:
    """The connection stays open: closing it under Ray Data's threads would end the process."""
    global _joined
    ray = import_extra("ray", "ray", "--ray")
    try:
        if address != "auto":  # Ray would go on trying for many minutes.
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), CONNECTING_SECONDS).close()
        if not ray.is_initialized():
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            logging.getLogger("ray.data").setLevel(logging.ERROR)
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


def _run(ray: Any, job: Job, device: str | None) -> Iterator[Chunk[Any]]:
    shards = len(job.shards)
    machines = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cores_per_gpu = [int(m.get("CPU", 0) // m["GPU"]) for m in machines if m.get("GPU")]
    on_gpus = device != "cpu" and any(cores_per_gpu)
    cores = min(filter(None, cores_per_gpu)) if on_gpus else 1
    try:
        stored = ray.put(job)
    except (TypeError, pickle.PicklingError) as error:
        raise InputError(
            "A model or the images cannot be sent to the workers "
            f"({describe(error.__cause__ or error)}). "
            "Give them by name or path."
        ) from error
    say(f"Shards for the cluster's {'GPUs' if on_gpus else 'cores'}: {shards:,}")
    numbers = ray.data.from_items(list(range(shards)), override_num_blocks=shards)
    context = numbers.context
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    # Tasks, not actors: the shard of a lost actor waits for a free core, which the others keep
    # while their later shards wait for that one. A GPU task's process must be told to stay.
    needs = {"num_gpus": 1, "max_calls": 0} if on_gpus else {}
    # On this machine, so that the count outlives any worker.
    strategies = import_extra("ray.util.scheduling_strategies", "ray", "--ray")
    here = strategies.NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), False)
    attempts = ray.remote(num_cpus=0, scheduling_strategy=here)(Attempts).remote()
    rows = numbers.map_batches(
        partial(finish, stored, attempts, cores), batch_size=1, num_cpus=cores, **needs
    )
    with closing(iter(rows.iter_rows())) as arriving:  # Closed, it stops the work.
        for row in arriving:
            # Ray itself pickles all that passes between a cluster's machines, so they are trusted.
            received = pickle.loads(row["chunk"])
            if isinstance(received, int):
                raise _given_up(job, received)
            if isinstance(received, InputError | MemoryError):
                raise received
            yield received


def _given_up(job: Job, number: int) -> InputError:
    shard = job.shards[number]
    first, last = (job.images.entries[position].id for position in (shard[0], shard[-1]))
    return InputError(
        f"Workers died {MOST_ATTEMPTS} times on the shard from {first} to {last}. One of those "
        f"{len(shard)} images may crash a model, or the workers may lack memory: see Ray's logs. "
        "When that is fixed, repeat the command to go on."
    )
