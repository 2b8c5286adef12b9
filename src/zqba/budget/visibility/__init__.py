"""How visible a change is, as ColorVideoVDP's JOD (Mantiuk et al., 2024) on a full-HD monitor.

At 10 there is no difference. At 9, three people in four prefer the original.
"""

import math
from fractions import Fraction

import numpy as np
import torch

from zqba.budget.visibility.metric import score
from zqba.core.batching import on_all_cores
from zqba.core.images import PHOTO_SCALE, Size, resize_pixels, size_of
from zqba.core.tensors import Floats, Pixels

PERFECT_JOD = 10.0
DISPLAY: Size = 1080, 1920
THINNEST = 8  # The metric needs a few pixels each way to split an image into frequency bands.
# The metric takes 300 bytes a pixel. Larger images go one by one, with torch's own threads.
MOST_PIXELS_SIDE_BY_SIDE = 2**19


def jod(clean: Pixels, attacked: Pixels) -> Floats:
    """Returns each image's JOD at its `shown_size`. It does not depend on the rest of the batch."""
    if clean.shape != attacked.shape:
        raise ValueError(f"Cannot compare images shaped {clean.shape} and {attacked.shape}")
    size = shown_size(size_of(clean))

    # Batches are no faster in the authors' package, since they leave the processor's cache.
    def of_row(row: int) -> float:
        pair = clean[row : row + 1], attacked[row : row + 1]
        if torch.equal(*pair):
            return PERFECT_JOD
        return score(*(resize_pixels(image, size) for image in pair))

    each = on_all_cores if math.prod(size) <= MOST_PIXELS_SIDE_BY_SIDE else map
    return np.fromiter(each(of_row, range(len(clean))), float)


def shown_size(size: Size) -> Size:
    """Enlarges a size to a short side of 256 px if it is smaller, but keeps it on the display."""
    enlargement = max(Fraction(PHOTO_SCALE, min(size)), Fraction(1))
    scale = min(enlargement, *map(Fraction, DISPLAY, size, strict=True))
    return max(int(size[0] * scale), THINNEST), max(int(size[1] * scale), THINNEST)
