"""One limit of a budget: a bound on one measure of how much an image has changed."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from zqba.core.tensors import Floats, Pixels


@dataclass(frozen=True)
class Limit(ABC):
    """The budget scales a change down until each of its limits holds.

    Attributes:
        bound: The value that the measure may not pass.
        name: The key of the bound in a run's settings.
        perfect_score: What an unchanged image scores, if the measure is a similarity such as SSIM,
            and the bound is then a floor. None for a distance, whose bound is a ceiling.
        costly: Whether the measure is slow. The budget then fits to it last and less finely, and
            only at the image's own size, whereas other limits also hold on a shrunken photo.
    """

    bound: float
    name: ClassVar[str]
    perfect_score: ClassVar[float | None] = None
    costly: ClassVar[bool] = False

    @abstractmethod
    def measure(self, clean: Pixels, attacked: Pixels) -> Floats:
        """Returns the measure for each image."""

    def as_distance(self, measured: Floats) -> Floats:
        """Returns the measure on a scale that is 0 for no change, and grows with the change."""
        return measured if self.perfect_score is None else self.perfect_score - measured

    def allowance(self, clean: Pixels) -> Floats:
        """Returns the distance that the fit may use up on each image."""
        return self.as_distance(np.full(len(clean), float(self.bound)))

    def allows(self, measured: Floats) -> np.ndarray:
        return measured <= self.bound if self.perfect_score is None else measured >= self.bound
