"""The headline: how many images a target gets right whichever zero-query attack it meets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from zqba.core.defaults import WHITE_BOX_ATTACK
from zqba.evaluation.results import Result, wilson_interval


@dataclass(frozen=True)
class WorstCase:
    """One target under all its zero-query attacks that kept the budget. Rates are in 0..1.

    Attributes:
        metric: "agreement" where there are no labels, and the clean prediction is the truth.
        accuracy: The share of images that are right when clean and under every one of `attacks`.
        success_rate: Of the images that are right when clean, the share that any of them flipped.
            None if there is no such image.
    """

    attack: ClassVar[str] = "worst case"  # What to call it in a list of `Result`s.

    target: str
    images: int
    metric: Literal["accuracy", "agreement"]
    clean_accuracy: float
    accuracy: float
    accuracy_interval: tuple[float, float]
    success_rate: float | None
    success_interval: tuple[float, float]
    attacks: tuple[str, ...]


def counts_in_worst_case(result: Result) -> bool:
    """Attacks that query the target, or that ask for its gradients, are other threats."""
    return result.keeps_budget and not result.queries and result.attack != WHITE_BOX_ATTACK


def worst_case_of(results: Sequence[Result], clean: np.ndarray, always: np.ndarray) -> WorstCase:
    """From one target's results, and which images are right when `clean` and which `always`."""
    images, right, survivors = len(clean), int(clean.sum()), int(always.sum())
    return WorstCase(
        target=results[0].target,
        images=images,
        metric=results[0].metric,
        clean_accuracy=right / images,
        accuracy=survivors / images,
        accuracy_interval=wilson_interval(survivors, images),
        success_rate=(right - survivors) / right if right else None,
        success_interval=wilson_interval(right - survivors, right),
        attacks=tuple(result.attack for result in results),
    )
