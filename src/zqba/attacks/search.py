"""What the query attacks share: the best change so far for each image that has not yet flipped."""

import numpy as np
import torch

from zqba.attacks.oracle import Oracle
from zqba.budget import Budget, Proposal
from zqba.budget.search import FIRST_GUESS
from zqba.budget.shaping import shaping
from zqba.core.images import Batch
from zqba.core.tensors import Maps, PerImage, Pixels, Rows


class Search:
    """Keeps each image's best attempt in a query attack.

    Each attempt is shaped and fitted as a zero-query attack's is, so the two compare fairly. With
    no floor on SSIM, the fit takes every value that moves to the L-infinity limit.
    """

    def __init__(self, batch: Batch, budget: Budget, oracle: Oracle) -> None:
        self._budget, self._oracle = budget, oracle
        self._remaining, self._shaping = batch, shaping(batch.pixels)
        self._strengths = np.full(len(batch.pixels), FIRST_GUESS)
        self._margins = torch.full((len(batch.pixels),), torch.inf)
        self.best: Pixels = batch.pixels.clone()
        self.rows: Rows = np.arange(len(batch.pixels))  # The images that have not flipped.

    def attempt(self, directions: Maps) -> PerImage:
        """Spends a query on each of `rows`, and says which came closer to flipping than before."""
        rows = self.rows
        pixels, self._strengths[rows] = self._budget.fit_from(
            self._strengths[rows], self._remaining, Proposal(self._shaping * directions)
        )
        margins = self._oracle.margins(rows, pixels)
        better = margins < self._margins[rows]
        self.best[rows[better.numpy()]] = pixels[better]
        self._margins[rows] = torch.minimum(margins, self._margins[rows])
        if (margins < 0).any():
            (holding,) = np.nonzero(margins.numpy() >= 0)
            self.rows, self._shaping = rows[holding], self._shaping[holding]
            self._remaining = self._remaining.take(holding)
        return better
