"""The numbers behind the page's charts, which its template draws as SVG."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from zqba.evaluation.results import wording
from zqba.evaluation.results.run import Run

BINS = 40


class Spread(NamedTuple):
    attack: str
    lowest: float
    median: float
    highest: float
    heights: Sequence[float]  # Of the bars from `spread_floor` to 1, as shares of the tallest.


class Curve(NamedTuple):
    attack: str
    control: bool
    points: Sequence[tuple[float, float]]  # The SSIM floor, and the accuracy at it.


def spread_floor(run: Run) -> float:
    return float(min(np.floor(100 * min(result.ssim_min for result in run.results)) / 100, 0.99))


def ssim_spreads(run: Run) -> Iterator[Spread]:
    by_attack: dict[str, list[np.ndarray]] = {}
    for result in run.results:
        by_attack.setdefault(result.attack, []).append(run.rows_of(result)["ssim"].to_numpy())
    for attack, parts in by_attack.items():
        ssim = np.concatenate(parts).clip(max=1)
        counts, _ = np.histogram(ssim, BINS, (spread_floor(run), 1))
        heights = (counts / counts.max()).tolist()
        yield Spread(attack, ssim.min(), float(np.median(ssim)), ssim.max(), heights)


def sweep_curves(run: Run, target: str) -> list[Curve]:
    curves: dict[tuple[str, bool], list[tuple[float, float]]] = {}
    for floor, results in run.sweep.items():
        for result in (result for result in results if result.target == target):
            key = wording.attack_name(result), result.control
            curves.setdefault(key, []).append((floor, result.accuracy))
    return [Curve(*key, points) for key, points in curves.items()]
