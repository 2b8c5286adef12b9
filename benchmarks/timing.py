"""Timing rivals side by side."""

import time
from collections.abc import Callable, Mapping
from statistics import median
from typing import NamedTuple

ROUNDS = 3


class Job(NamedTuple):
    run: Callable[[], object]
    images: int


def images_per_second(
    jobs: Mapping[str, Job], rounds: int = ROUNDS, *, warm_up: bool = True
) -> dict[str, float]:
    """Median rates. The jobs take turns, so a slow spell hits them all."""
    seconds: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(warm_up + rounds):
        for name, job in jobs.items():
            start = time.perf_counter()
            job.run()
            seconds[name].append(time.perf_counter() - start)
    return {name: jobs[name].images / median(times[warm_up:]) for name, times in seconds.items()}


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*cells: str) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_ratio(work: str, ours: float, peer: str, theirs: float) -> None:
    """From two rates in images a second."""
    print_row(work, figure(ours), peer, figure(theirs), f"{ours / theirs:.2f}x")


def figure(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
