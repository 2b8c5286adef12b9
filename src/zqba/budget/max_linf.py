"""The limit on how far any one value may move: the L-infinity norm, in 8-bit levels."""

from dataclasses import dataclass

from zqba.budget.limit import Limit
from zqba.core.errors import InputError
from zqba.core.images import linf
from zqba.core.tensors import Floats, Pixels


@dataclass(frozen=True)
class MaxLinf(Limit):
    """The budget keeps to this limit by clipping a change, and to any other by scaling it."""

    name = "max_linf"

    def __post_init__(self) -> None:
        if self.bound not in range(256):
            raise InputError(
                f"--max-linf is a whole number of 8-bit levels from 0 to 255, not {self.bound}. "
                "For 8/255, give 8."
            )

    def measure(self, clean: Pixels, attacked: Pixels) -> Floats:
        return linf(clean, attacked)
