"""The floor on SSIM, with a margin so that other libraries agree that an image passes.

In float32, torchmetrics loses digits of a variance that is small beside its mean, always in the
same direction. It reads up to 0.0001 low on ordinary images, and 0.002 on a flat, near-white one.
"""

from dataclasses import dataclass

import numpy as np
from numpy import float32, ndarray

from zqba.budget.limit import Limit
from zqba.budget.ssim import ssim
from zqba.core.errors import InputError
from zqba.core.jit import compiled
from zqba.core.tensors import Floats, Pixels, as_lines

LEAST_MARGIN = 1.5e-4
MARGIN_FOR_FLAT_WHITE = 2.5e-3
HALVING = float32(32)  # Squared steps to two neighbours that add up to this halve the margin.


@dataclass(frozen=True)
class MinSsim(Limit):
    name = "min_ssim"
    perfect_score = 1

    def __post_init__(self) -> None:
        if self.bound is None or not 0 <= self.bound <= 1:
            raise InputError(f"--min-ssim must be between 0 and 1, not {self.bound}.")

    def measure(self, clean: Pixels, attacked: Pixels) -> Floats:
        return ssim(clean, attacked)

    def allowance(self, clean: Pixels) -> Floats:
        margins: Floats = MARGIN_FOR_FLAT_WHITE * _flat_and_bright(as_lines(clean))
        return np.asarray((super().allowance(clean) - margins.clip(min=LEAST_MARGIN)).clip(min=0))


@compiled
def _flat_and_bright(images: ndarray) -> ndarray:
    """1 for a white image. It falls with brightness, and with steps between neighbours."""
    shares = np.zeros(len(images))
    for number, image in enumerate(images):
        for y in range(len(image) - 1):
            here, right, below, total = image[y], image[y, 3:], image[y + 1], float32(0)
            for i in range(len(right)):
                level = float32(here[i])
                across, down = level - float32(right[i]), level - float32(below[i])
                total += level * level / (HALVING + across * across + down * down)
            shares[number] += HALVING * total / (255**2 * len(right) * (len(image) - 1))
    return shares
