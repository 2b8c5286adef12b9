"""Giving each core its own piece of work."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def on_all_cores(function: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
    """`map` on as many threads as torch may use. The calls must not depend on each other."""
    threads = torch.get_num_threads()
    if threads == 1 or len(items) < 2:
        return list(map(function, items))
    try:
        # Otherwise torch would start a full team of its own inside each of these threads.
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            return list(pool.map(function, items))
    finally:
        torch.set_num_threads(threads)
