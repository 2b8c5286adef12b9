"""The headline: how many images a target gets right whichever zero-query attack it meets."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from zqba.attacks import ATTACKS
from zqba.core.defaults import WHITE_BOX_ATTACK
from zqba.evaluation.results import Result

CLEAN = "(clean)"  # What to call the clean images in a list of attacks.


@dataclass(frozen=True)
class WorstCase:
    """One target under all its zero-query attacks that kept the budget. Rates are in 0..1.

    Attributes:
        target, images, metric, clean_accuracy: As in `Result`.
        accuracy: The share of images that are correct when clean and under every one of `attacks`.
        success_rate: The share of the correct images that any of them flipped, or None.
        accuracy_interval, success_interval: The 95% Wilson intervals of those two shares.
        attacks: The names of the attacks that count.
        attack: Always "worst case", which tells it apart in a list that also has `Result`s.

    Example:
        >>> run = zqba.evaluate("photos", "model.py:build", attack="learned")
        >>> run.worst_case[0].attacks
        ('learned', 'noise', 'checkerboard')
    """

    attack: ClassVar[str] = "worst case"

    target: str
    images: int
    metric: Literal["accuracy", "agreement"]
    clean_accuracy: float
    accuracy: float
    accuracy_interval: tuple[float, float]
    success_rate: float | None
    success_interval: tuple[float, float]
    attacks: tuple[str, ...]


def is_query_attack(result: Result) -> bool:
    """Asks the table too, since such an attack may happen to spend no query at all."""
    return result.queries > 0 or (result.attack in ATTACKS and ATTACKS[result.attack].needs_queries)


def counts_in_worst_case(result: Result) -> bool:
    """Leaves out attacks that ignore the budget, or need the target's answers or gradients."""
    return result.keeps_budget and not is_query_attack(result) and result.attack != WHITE_BOX_ATTACK
