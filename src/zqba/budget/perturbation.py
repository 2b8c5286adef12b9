"""Adding a direction to 8-bit images, at a strength for each, with rounding and clipping."""

import numpy as np
from numpy import float32, ndarray

from zqba.budget.image_kinds import clips, deliverable
from zqba.core.images import Batch, resize
from zqba.core.jit import compiled
from zqba.core.tensors import Floats, Maps, Pixels, Rows, as_lines, from_lines


class Perturbation:
    """Adds a direction to a batch. A direction that is constant or not finite changes nothing."""

    def __init__(self, batch: Batch, direction: Maps, max_linf: int) -> None:
        clean = batch.pixels
        self.clean, self.max_linf = clean, max_linf
        self.direction = as_lines(deliverable(batch, resize(direction.float(), batch.size)))
        self._deviation = _deviations(self.direction.reshape(len(clean), -1))
        self._lines, self._clips = as_lines(clean), np.array(clips(batch, max_linf), order="C")

    def factors(self, strength: Floats) -> ndarray:
        """Returns what to multiply each image's direction by, for it to have this strength."""
        return np.asarray(strength / self._deviation, float32)

    def apply(self, rows: Rows, strength: Floats) -> Pixels:
        """Returns the images `rows`. `strength` has a value for every image of the batch."""
        factors = self.factors(strength)
        return from_lines(_moved_rows(self._lines, self.direction, self._clips, factors, rows))


def moved(clean: ndarray, direction: ndarray, clips: ndarray, factor: float) -> ndarray:
    """Returns some lines of one image, with the direction added."""
    one = np.full(1, factor, float32), np.zeros(1, np.int64)
    return np.asarray(_moved_rows(clean[None], direction[None], clips[None], *one)[0])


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
def _moved_rows(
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
