"""Adding a direction to 8-bit images, at a strength for each, with rounding and clipping."""

from collections.abc import Callable

import numpy as np
from numpy import float32, ndarray

from zqba.budget.image_kinds import clips, deliverable
from zqba.core.images import Batch, resize, size_of, unstack
from zqba.core.jit import compiled
from zqba.core.tensors import Floats, Maps, Pixels, Rows, as_lines, from_lines

# From some rows' clean and attacked pixels to the share of the budget that each uses.
ShareUsed = Callable[[Rows, Pixels, Pixels], Floats]


class Perturbation:
    """Adds a direction to a batch. A direction that is constant or not finite changes nothing."""

    def __init__(self, batch: Batch, direction: Maps, max_linf: int, share_used: ShareUsed) -> None:
        clean = batch.pixels
        if direction.shape[:2] != clean.shape[:2]:
            raise ValueError(f"A direction shaped {direction.shape} does not fit {clean.shape}")
        self._clean, self._size = as_lines(clean), batch.size
        self._direction = as_lines(deliverable(batch, resize(direction.float(), self._size)))
        self._deviation = _deviations(self._direction.reshape(len(clean), -1))
        self._clips = clips(batch, max_linf)
        self.max_linf, self.share_used = max_linf, share_used

    def apply(self, rows: Rows, strength: Floats) -> Pixels:
        """Returns the images `rows`. `strength` has a value for every image of the batch."""
        factors = (strength / self._deviation).astype(float32)
        return from_lines(_moved(self._clean, self._direction, self._clips, factors, rows))

    def usage(self, rows: Rows, strength: Floats) -> Floats:
        return self.share_used(rows, from_lines(self._clean[rows]), self.apply(rows, strength))

    def lower_clips(self, rows: Rows, by: Pixels) -> None:
        """Lets each value move by so many levels less. `by` is enlarged to the images' size."""
        down, across = (
            ((np.arange(side) + 0.5) * smaller / side).astype(int)
            for side, smaller in zip(self._size, size_of(by), strict=True)
        )
        for row, excess in zip(rows, unstack(by), strict=True):
            enlarged = excess.take(across, axis=1).reshape(len(excess), -1).take(down, axis=0)
            self._clips[row] -= np.minimum(self._clips[row], enlarged)


@compiled
def _deviations(directions: ndarray) -> ndarray:
    """Returns each direction's standard deviation, or infinity where it has none."""
    deviations = np.empty(len(directions))
    for image in range(len(directions)):
        values, total, squares = directions[image], 0.0, 0.0
        for i in range(len(values)):
            offset = np.float64(values[i]) - np.float64(values[0])
            total += offset
            squares += offset * offset
        variance = squares / len(values) - (total / len(values)) ** 2
        deviations[image] = np.sqrt(variance) if variance > 1e-60 else np.inf
    return deviations


@compiled
def _moved(
    clean: ndarray, direction: ndarray, clips: ndarray, factors: ndarray, rows: ndarray
) -> ndarray:
    moved = np.empty((len(rows), clean.shape[1], clean.shape[2]), np.uint8)
    for at, row in enumerate(rows):
        before, after = clean[row].ravel(), moved[at].ravel()
        way, clip, factor = direction[row].ravel(), clips[row].ravel(), factors[row]
        for i in range(len(before)):
            step = np.rint(way[i] * factor) if factor > 0 else float32(0)
            level = float32(before[i]) + min(max(step, -float32(clip[i])), float32(clip[i]))
            after[i] = np.int32(min(max(level, float32(0)), float32(255)))
    return moved
