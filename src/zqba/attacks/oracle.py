"""All that a query attack learns of its target, counted and capped for each image."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from zqba.core.tensors import Logits, PerImage, Pixels, Rows


class Oracle:
    def __init__(
        self, logits: Callable[[Pixels], Logits], classes: Sequence[int], cap: int
    ) -> None:
        self._logits, self._classes = logits, torch.tensor(classes)
        self.cap = cap
        self.spent = np.zeros(len(classes), np.int64)

    def margins(self, rows: Rows, pixels: Pixels) -> PerImage:
        """By how much the right class leads in versions of the images `rows`. Below 0 it lost."""
        np.add.at(self.spent, rows, 1)
        if self.spent.max() > self.cap:
            raise RuntimeError(f"An attack asked for more than its {self.cap} queries")
        logits, right = self._logits(pixels), self._classes[rows, None]
        return logits.gather(1, right)[:, 0] - logits.scatter(1, right, -torch.inf).amax(dim=1)
