"""The settings of a training, and what follows from them at each step."""

import math
from dataclasses import dataclass

from zqba.models.networks.spec import NetworkSpec

LABEL_SMOOTHING = 0.1
LEAST_STEPS_PER_EPOCH = 16  # A small set gets small batches, or it would get too few steps.
WARM_UP = 0.04
ADAM_RATE = 0.01
BATCH_NORM_MOMENTUM = 0.1
# Early epochs learn coarse features, which shrunken images teach in a fraction of the time.
SIDE_SHARES = {0.3: 0.5, 0.6: 0.75}  # Up to which share of the training, which share of the side.
# A short training underfits, and erasing parts of its images would only slow it.
ERASING_EPOCHS, ERASED_SHARE = 20, 0.4


@dataclass(frozen=True)
class Recipe:
    spec: NetworkSpec
    side: int
    epochs: int
    batch_size: int
    mirror: bool
    seed: int
    bfloat16: bool

    @property
    def erased_share(self) -> float:
        return ERASED_SHARE if self.epochs >= ERASING_EPOCHS else 0

    def side_at(self, share_done: float) -> int:
        share = next((side for until, side in SIDE_SHARES.items() if share_done < until), 1)
        return min(max(round(share * self.side), self.spec.stride), self.side)


def default_batch_size(images: int, side: int) -> int:
    fitting = 256 if side <= 64 else 64
    return min(max(images // LEAST_STEPS_PER_EPOCH, 8), fitting)


def rates(step: int, steps: int) -> tuple[float, float]:
    """For Muon and for Adam: a short rise, then a straight fall to zero."""
    share_done = (step + 0.5) / steps
    level = min(share_done / WARM_UP, (1 - share_done) / (1 - WARM_UP))
    return level * min(2 / math.sqrt(steps), 0.1), level * ADAM_RATE
