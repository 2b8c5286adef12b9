"""Dividing work into batches, and among the cores."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fractions import Fraction
from itertools import pairwise
from threading import Barrier, Lock

import numpy as np
import torch

from zqba.core.images import Size
from zqba.core.tensors import Raster

# On a CPU a batch should stay in the cache, and elsewhere keep the model busy.
CPU_BATCH_PIXELS, ACCELERATOR_BATCH_PIXELS = 2**18, 2**22
# Those of an accelerator suit this much memory. A larger one needs larger batches to stay busy.
USUAL_MEMORY, LARGEST_SCALE = 15 * 2**30, 4
LEAST_SHARE = 64  # Fewer thumbnails than this do not repay a thread.
LEAST_VALUES, LEAST_VALUES_EACH = 2**22, 2**16

_setting_threads = Lock()


def usable_cores() -> int:
    """Returns how many threads torch may use.

    A thread keeps the first value that it reads, so it must not read while a pool is lowering it.
    """
    with _setting_threads:
        return torch.get_num_threads()


def on_all_cores[Item, Outcome](
    function: Callable[[Item], Outcome], items: Sequence[Item]
) -> list[Outcome]:
    """Maps the items on as many threads as torch may use. The calls must be independent."""
    if (workers := min(usable_cores(), len(items))) < 2:
        return list(map(function, items))
    with one_core_threads(workers) as pool:
        return list(pool.map(function, items))


@contextmanager
def one_core_threads(workers: int) -> Iterator[ThreadPoolExecutor]:
    """Starts a pool of threads, in each of which torch and `on_all_cores` use only that thread."""
    threads, all_started = usable_cores(), Barrier(workers, timeout=60)

    def keep_to_one_core(_: int) -> None:
        """Stops torch from starting a full set of threads inside each of the pool's."""
        torch.get_num_threads()  # A thread's first call takes on the process's setting.
        torch.set_num_threads(1)
        all_started.wait()

    with ThreadPoolExecutor(workers) as pool:
        with _setting_threads:
            list(pool.map(keep_to_one_core, range(workers)))
            torch.set_num_threads(threads)  # The workers also lowered what new threads start with.
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)  # After an error or Ctrl-C, start nothing more.


def map_rasters[Outcome](
    function: Callable[[Raster], Outcome], rasters: Sequence[Raster]
) -> list[Outcome]:
    """Maps quick work such as resizing, on all cores only if there are enough large images."""
    values = sum(raster.size for raster in rasters)
    is_large = values >= max(LEAST_VALUES, LEAST_VALUES_EACH * len(rasters))
    return on_all_cores(function, rasters) if is_large else list(map(function, rasters))


def attack_capacity(size: Size, device: torch.device | None = None) -> int:
    """Returns how many images of this size to attack at a time, on `device` or else the CPU."""
    if device is None or device.type == "cpu":
        return CPU_BATCH_PIXELS // math.prod(size)
    return batch_scale(device) * ACCELERATOR_BATCH_PIXELS // math.prod(size)


def batch_scale(device: torch.device) -> int:
    """Returns how many usual batches to join. Free memory varies, so it goes by the total."""
    if device.type != "cuda":
        return 1
    memory: int = torch.cuda.get_device_properties(device).total_memory
    return min(max(memory // USUAL_MEMORY, 1), LARGEST_SCALE)


def groups_of[Item](
    items: Iterable[Item],
    key: Callable[[Item], Hashable],
    capacity: Callable[[Item], int] = lambda _: sys.maxsize,
) -> list[list[Item]]:
    """Groups the items by their key. `capacity` says how many like an item would fill a group."""
    by_key = defaultdict(list)
    for item in items:
        by_key[key(item)].append(item)
    groups = []
    for same in by_key.values():
        capacities = [max(capacity(item), 1) for item in same]
        count = math.ceil(sum(Fraction(n, most) for most, n in Counter(capacities).items()))
        # Equal batches reuse each other's memory, and leave no slow small one at the end.
        loads = 1 / np.array(capacities)
        numbers = ((loads.cumsum() - loads / 2) / loads.sum() * count).astype(int)
        starts = np.unique(numbers, return_index=True)[1]
        groups += [same[start:stop] for start, stop in pairwise([*starts, len(same)])]
    return groups


def map_by_size[Outcome](
    rasters: Sequence[Raster],
    capacity: Callable[[Size], int],
    function: Callable[[list[int]], Iterable[Outcome]],
    *,
    parallel: bool = False,
) -> list[Outcome]:
    """Calls `function` on the positions of rasters that can be stacked, `capacity` at a time.

    It returns one result for each position, and they come back in the rasters' order.
    """
    sizes = [(raster.shape[0], raster.shape[1]) for raster in rasters]
    capacities = {}
    for size, count in Counter(sizes).items():
        threads = max(min(usable_cores(), count // LEAST_SHARE), 1) if parallel else 1
        capacities[size] = min(capacity(size), math.ceil(count / threads))
    groups = groups_of(range(len(sizes)), sizes.__getitem__, lambda at: capacities[sizes[at]])
    results: dict[int, Outcome] = {}
    for group, found in zip(
        groups, (on_all_cores if parallel else map)(function, groups), strict=True
    ):
        results.update(zip(group, found, strict=True))
    return [results[position] for position in range(len(rasters))]
