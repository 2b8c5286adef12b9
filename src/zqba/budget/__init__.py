"""How far an image may change, and the fit that takes a proposal right up to that limit."""

import math
from dataclasses import dataclass

import numpy as np

from zqba.budget.margin import ssim_margin
from zqba.budget.perturbation import Perturbation
from zqba.budget.strengths import FIRST_GUESS, largest_strength
from zqba.budget.two_sizes import fit_at_both_sizes
from zqba.core import defaults
from zqba.core.errors import InputError, require_rate
from zqba.core.images import Batch, size_of
from zqba.core.tensors import Floats, Maps, Pixels

# Strong enough to drive all but a negligible part of any proposal to the clip.
SATURATING_STRENGTH = 2.0**14


@dataclass(frozen=True)
class Proposal:
    """The direction in which an attack wants images to move. The budget decides how far."""

    direction: Maps  # If smaller than the images, the budget holds at both sizes.
    max_strength: float = math.inf  # The change's standard deviation before clipping, in levels.


@dataclass(frozen=True)
class Budget:
    """Limits that hold for every image, on its 8-bit pixels."""

    min_ssim: float = defaults.MIN_SSIM
    max_linf: int = defaults.MAX_LINF

    def __post_init__(self) -> None:
        require_rate("--min-ssim", self.min_ssim)
        if self.max_linf not in range(256):
            raise InputError(
                f"--max-linf is a whole number of 8-bit levels from 0 to 255, not "
                f"{self.max_linf}. For 8/255, give 8."
            )

    def record(self) -> dict[str, float]:
        return {"min_ssim": float(self.min_ssim), "max_linf": int(self.max_linf)}

    def allows(self, ssim: Floats, linf: np.ndarray) -> np.ndarray:
        return (ssim >= self.min_ssim) & (linf <= self.max_linf)

    def fit(self, batch: Batch, proposal: Proposal) -> Pixels:
        """The images plus the largest multiple of the proposal that stays within the budget."""
        return self.refit(batch, proposal, FIRST_GUESS)[0]

    def refit(
        self, batch: Batch, proposal: Proposal, guess: Floats | float
    ) -> tuple[Pixels, Floats]:
        """`fit` for a proposal like an earlier one, from that one's strength to its own."""
        permitted = self._permitted_loss(batch.pixels)
        perturbation = Perturbation(batch.pixels, proposal.direction, self.max_linf)
        ceiling = np.full(len(batch.pixels), min(proposal.max_strength, SATURATING_STRENGTH), float)
        small = batch.at_scale(min(size_of(proposal.direction)))
        if small is batch:
            strength = largest_strength(perturbation.loss, permitted, ceiling, guess)
        else:
            permitted = np.minimum(permitted, self._permitted_loss(small.pixels))
            # Fitted to the small copy itself, which takes no resizing, it comes close.
            rough = Perturbation(small.pixels, proposal.direction, self.max_linf)
            guess = largest_strength(rough.loss, permitted, ceiling, guess)
            strength = fit_at_both_sizes(perturbation, small.pixels, permitted, ceiling, guess)
        return perturbation.pixels(np.arange(len(strength)), strength), strength

    def _permitted_loss(self, clean: Pixels) -> Floats:
        return np.maximum(1 - self.min_ssim - ssim_margin(clean), 0)
