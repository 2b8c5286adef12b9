"""The floor on ColorVideoVDP's JOD, which bounds how visible a change is."""

from dataclasses import dataclass

import numpy as np

from zqba.budget.limit import Limit
from zqba.budget.visibility import PERFECT_JOD, jod
from zqba.core.errors import InputError
from zqba.core.tensors import Floats, Pixels

MARGIN = 2e-4  # For float32 sums, whose order depends on the machine and its threads.


@dataclass(frozen=True)
class MinJod(Limit):
    name = "min_jod"
    perfect_score = PERFECT_JOD
    costly = True

    def __post_init__(self) -> None:
        if not 0 <= self.bound <= PERFECT_JOD:
            raise InputError(f"--min-jod must be between 0 and 10, not {self.bound}.")

    def measure(self, clean: Pixels, attacked: Pixels) -> Floats:
        return jod(clean, attacked)

    def allowance(self, clean: Pixels) -> Floats:
        return np.asarray((super().allowance(clean) - MARGIN).clip(min=0))
