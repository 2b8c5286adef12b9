"""Everything that an attack may use."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch

from zqba.attacks.banks.bank import Bank
from zqba.budget import Budget
from zqba.core import defaults
from zqba.core.criterion import MISCLASSIFICATION, Criterion
from zqba.core.errors import InputError, require_choice, require_positive
from zqba.models.defences import Defence
from zqba.models.surrogates.objectives import Objective
from zqba.models.surrogates.surrogate import Surrogate


@dataclass(frozen=True)
class AttackConfig:
    """Most fields are the options of the same names."""

    budget: Budget
    seed: int = 0
    criterion: Criterion = MISCLASSIFICATION
    weight: float = defaults.WEIGHT
    steps: int = defaults.REFINING_STEPS
    bank: Bank | None = None
    select: defaults.Selection = "random"
    queries: int | None = None  # The most that a query attack may spend on an image.
    defences: Sequence[Defence] = ()  # What gradients are taken through.
    surrogates: Mapping[Surrogate, Objective] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_positive("--steps", self.steps)
        require_positive("--queries", self.queries)
        require_choice("--select", self.select, defaults.Selection)
        if not 0 <= self.weight < math.inf:
            raise InputError(f"--weight must be 0 or more, not {self.weight}.")

    @property
    def device(self) -> torch.device:
        """That of the surrogates. An attack without any runs on the CPU."""
        return next((surrogate.device for surrogate in self.surrogates), torch.device("cpu"))

    @property
    def scale(self) -> int:
        """The short side beyond which the surrogates see no more detail."""
        return max(surrogate.scale for surrogate in self.surrogates)
