"""The attacked images that a hardening trains on, which are new in every step."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from zqba.budget.projection import unit
from zqba.budget.shaping import shaping
from zqba.core.tensors import Inputs, Levels, Pixels

CLEAN_SHARE = 0.4
STRENGTHS = 0.8, 1.6  # As multiples of the change that the budget allowed on its own image.
SHAPING_EXPONENT = 0.7
GRADIENT_CLIP = 2  # In root mean squares, so that a few pixels cannot take the whole step.


@dataclass(frozen=True)
class AdversarialImages:
    """Adds the changes of finished attacks to other images, and then takes one gradient step.

    A change that carries over between networks works largely through features of its own. Added to
    any image, it teaches a model to ignore those, and cannot give that image's label away. The
    step, on the model itself, supplies what is particular to an image, for a third more work.

    Attributes:
        changes: (N, H, W, 3), in levels, at the size of the model's input.
        step_levels: The step's root mean square.
    """

    changes: NDArray[np.int8]
    step_levels: float

    def of(
        self, clean: Pixels, loss: Callable[[Inputs], Tensor], random: np.random.Generator
    ) -> Pixels:
        """`loss` takes the first so many images of the batch. Half of them get the step."""
        count, half = len(clean), len(clean) // 2
        borrowed = torch.from_numpy(self.changes[random.integers(len(self.changes), size=count)])
        strengths = random.uniform(*STRENGTHS, count) * (random.random(count) >= CLEAN_SHARE)
        scale = torch.from_numpy(strengths).float().view(-1, 1, 1, 1).to(clean.device)
        levels = (clean + scale * borrowed.to(clean.device).permute(0, 3, 1, 2)).clamp_(0, 255)
        if half > 1:  # Batch norm needs two.
            levels[:half] += self._step(clean[:half], levels[:half], loss)
        return levels.round_().clamp_(0, 255).byte()

    def _step(self, clean: Pixels, levels: Levels, loss: Callable[[Inputs], Tensor]) -> Levels:
        inputs = (levels / 255).requires_grad_()
        (gradient,) = torch.autograd.grad(loss(inputs), inputs)
        evened = unit(gradient.nan_to_num(0, 0, 0)).clamp(-GRADIENT_CLIP, GRADIENT_CLIP)
        return self.step_levels * unit(evened * shaping(clean, SHAPING_EXPONENT))
