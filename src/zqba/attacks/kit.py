"""Everything that an attack may use."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from zqba import defaults
from zqba.attacks.oracle import Oracle
from zqba.banks.bank import Bank
from zqba.budget import Budget, Proposal
from zqba.defences import Defence
from zqba.errors import InputError
from zqba.images import Batch
from zqba.models.objectives import Objective
from zqba.models.surrogate import Surrogate
from zqba.tensors import Pixels


@dataclass(frozen=True)
class Kit:
    budget: Budget
    seed: int = 0
    weight: float = defaults.WEIGHT
    steps: int = defaults.REFINING_STEPS
    bank: Bank | None = None
    select: defaults.Selection = "random"
    queries: int | None = None  # The most that a query attack may spend on an image.
    defences: Sequence[Defence] = ()  # What gradients are taken through.
    surrogates: Mapping[Surrogate, Objective] = field(default_factory=dict)

    def __post_init__(self) -> None:
        defaults.require_positive("--steps", self.steps)
        defaults.require_positive("--queries", self.queries)
        defaults.require_choice("--select", self.select, defaults.Selection)
        if not 0 <= self.weight < math.inf:
            raise InputError(f"--weight must be 0 or more, not {self.weight}.")


# Only an attack that ignores the budget returns finished pixels.
Propose = Callable[[Batch, Kit], Proposal | Pixels]
Query = Callable[[Batch, Kit, Oracle], Pixels]
