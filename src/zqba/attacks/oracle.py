"""All that a query attack learns of its target. The queries are counted and capped."""

from collections.abc import Callable, Sequence

import numpy as np

from zqba.attacks.config import AttackConfig
from zqba.core.images import unstack
from zqba.core.tensors import Logits, PerImage, Pixels, Raster, Rows


class Oracle:
    def __init__(
        self, logits: Callable[[Sequence[Raster]], Logits], labels: PerImage, config: AttackConfig
    ) -> None:
        self._logits, self._labels, self._criterion = logits, labels, config.criterion
        self.cap = config.queries or 0
        self.spent = np.zeros(len(labels), np.int64)

    def margins(self, rows: Rows, pixels: Pixels) -> PerImage:
        """Returns the target's margin on new versions of the images `rows`. Below 0, it fails."""
        np.add.at(self.spent, rows, 1)
        if self.spent.max() > self.cap:
            raise RuntimeError(f"An attack asked for more than its {self.cap} queries")
        return self._criterion.margin(self._logits(unstack(pixels)), self._labels[rows])
