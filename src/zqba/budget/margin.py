"""How far above the floor to stay, so that other libraries agree on a pass.

In float32, torchmetrics loses digits of a variance that is small beside its mean, always in the
same direction. It reads up to 0.0001 low on ordinary images, and 0.002 on a flat, near-white one.
"""

import numpy as np
from numpy import float32, ndarray

from zqba.core.jit import compiled
from zqba.core.tensors import Floats, Pixels, as_lines

LEAST_MARGIN = 1.5e-4
MARGIN_FOR_FLAT_WHITE = 2.5e-3
HALVING = float32(32)  # Squared steps to two neighbours that add up to this halve the margin.


def ssim_margin(clean: Pixels) -> Floats:
    margins: Floats = MARGIN_FOR_FLAT_WHITE * _flat_and_bright(as_lines(clean))
    return margins.clip(min=LEAST_MARGIN)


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
