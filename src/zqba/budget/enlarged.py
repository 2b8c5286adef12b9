"""Adding a small direction to large photos, and seeing what is left of it after shrinking them."""

import math

import numpy as np

from zqba.budget.image_kinds import clips
from zqba.budget.perturbation import Perturbation, moved
from zqba.core.images import Batch, resize_pixels, size_of, take_rows
from zqba.core.resampling import goes_across_first, with_height, with_width
from zqba.core.tensors import Floats, Pixels, Rows, as_lines, from_lines

STRIP_PIXELS = 2**16  # Few enough to stay in the cache, and enough to repay a call.


class EnlargedPerturbation:
    """Adds the direction of a shrunken batch's `Perturbation` to the photos at their own size.

    The enlarged direction would take four times a photo's memory, so it is made a strip at a time.
    Each line of the result is kept until its strength or its clips change. After the first few,
    lowering the clips changes few lines, and costs little.
    """

    def __init__(self, batch: Batch, small: Perturbation) -> None:
        self.clean, self.small = batch.pixels, small
        count, (height, width) = len(batch.pixels), batch.size
        small_height, small_width = size_of(small.clean)
        self._directions = [with_width(direction, width) for direction in small.direction]
        self._clips = clips(batch, small.max_linf)
        self._lowered_by = np.zeros((count, small_height, 3 * width), np.uint8)
        self._down = nearest(height, small_height)
        self._across = (3 * nearest(width, small_width)[:, None] + np.arange(3)).ravel()
        self._attacked = np.empty((count, height, 3 * width), np.uint8)
        self._narrowed = np.empty((count, height, 3 * small_width), np.uint8)
        self._made_at = np.full((count, height), np.nan)  # The strength in each line of those two.

    def apply(self, rows: Rows, strength: Floats) -> Pixels:
        """Returns the images `rows`. A later call with another strength may overwrite them."""
        self._update(rows, strength)
        return take_rows(from_lines(self._attacked), rows)

    def shrunk(self, rows: Rows, strength: Floats) -> Pixels:
        """Returns what `apply` would, resized to the shrunken batch's size."""
        size = size_of(self.small.clean)
        if not goes_across_first(size_of(self.clean), size):
            return resize_pixels(self.apply(rows, strength), size)
        self._update(rows, strength)
        return from_lines(np.stack([with_height(self._narrowed[row], size[0]) for row in rows]))

    def lower_clips(self, rows: Rows, by: Pixels) -> None:
        """Lets each value move by so many levels less. `by` has the shrunken batch's size."""
        for row, levels in zip(rows, as_lines(by), strict=True):
            is_lowered = levels.any(axis=1)
            lowered = self._lowered_by[row, is_lowered]
            more = levels[is_lowered].take(self._across, axis=1)
            self._lowered_by[row, is_lowered] = lowered + np.minimum(more, 255 - lowered)
            self._made_at[row, is_lowered[self._down]] = np.nan

    def _update(self, rows: Rows, strength: Floats) -> None:
        clean, factors = as_lines(self.clean), self.small.factors(strength)
        (height, width), small_width = size_of(self.clean), size_of(self.small.clean)[1]
        strip = math.ceil(STRIP_PIXELS / width)
        for row in rows:
            stale = np.flatnonzero(self._made_at[row] != strength[row])
            for lines in (stale[top : top + strip] for top in range(0, len(stale), strip)):
                direction = with_height(self._directions[row], height, lines)
                most = self._clips[row, lines]
                most -= np.minimum(most, self._lowered_by[row, self._down[lines]])
                attacked = moved(clean[row, lines], direction, most, factors[row])
                self._attacked[row, lines] = attacked
                self._narrowed[row, lines] = with_width(attacked, small_width)
            self._made_at[row] = strength[row]


def nearest(side: int, small_side: int) -> Rows:
    """Returns for each place along a side the one that covers it when shrunk."""
    return ((np.arange(side) + 0.5) * small_side / side).astype(np.int64)
