"""Holding the budget both on a large photo and on what a target sees after shrinking it."""

import numpy as np
from torch.nn import functional as F

from zqba.budget.perturbation import Perturbation
from zqba.budget.search import Usage, largest_strength
from zqba.core.images import distance, resize_pixels, size_of, take_rows
from zqba.core.tensors import IMAGE_AXES, Floats, Pixels, Rows, as_lines, from_lines

CLIP_LOWERINGS = 12
OVER_BUDGET = 40.0  # Any usage far above 1 turns the search back.


def fit_at_both_sizes(
    perturbation: Perturbation, small: Pixels, ceiling: Floats, guess: Floats
) -> tuple[Floats, Usage]:
    """Returns each image's strength, and the usage at both sizes to check a lower one by.

    It lowers the perturbation's clips where it must.
    """
    # Shrinking is the slow part, so each image's latest is kept for the next question.
    shrunk, shrunk_at = as_lines(small).copy(), np.zeros_like(ceiling)

    def shrink(rows: Rows, strength: Floats) -> Pixels:
        if len(stale := rows[shrunk_at[rows] != strength[rows]]):
            shrunk[stale] = as_lines(
                resize_pixels(perturbation.apply(stale, strength), size_of(small))
            )
            shrunk_at[stale] = strength[stale]
        return from_lines(shrunk[rows])

    def shrunk_usage(rows: Rows, strength: Floats) -> Floats:
        return perturbation.share_used(rows, take_rows(small, rows), shrink(rows, strength))

    def overshoot(rows: Rows, strength: Floats) -> tuple[Pixels, np.ndarray]:
        moved = distance(take_rows(small, rows), shrink(rows, strength))
        excess = moved.clamp_(min=perturbation.max_linf).sub_(perturbation.max_linf)
        return excess, np.asarray(excess.numpy().any(IMAGE_AXES))

    def usage_at_both_sizes(rows: Rows, strength: Floats) -> Floats:
        usage = np.maximum(perturbation.usage(rows, strength), shrunk_usage(rows, strength))
        return np.where(overshoot(rows, strength)[1], OVER_BUDGET, usage)

    strength = largest_strength(shrunk_usage, ceiling, guess)
    strength = largest_strength(perturbation.usage, strength, strength)
    # Bicubic shrinking overshoots, which can carry a clipped change past the limit. Where it does,
    # the clip is lowered.
    rows = np.arange(len(small))
    for _ in range(CLIP_LOWERINGS):
        excess, overshoots = overshoot(rows, strength)
        if not len(rows := rows[overshoots]):
            break
        perturbation.lower_clips(rows, _widened(take_rows(excess, np.flatnonzero(overshoots))))
        shrunk_at[rows] = np.nan
    return largest_strength(usage_at_both_sizes, strength, strength), usage_at_both_sizes


def _widened(values: Pixels) -> Pixels:
    """Takes the maximum of each 3x3 square. For three planes, `max_pool2d` is far slower."""
    padded = F.pad(values, (1, 1, 1, 1))
    rows = padded[:, :, :-2].maximum(padded[:, :, 1:-1]).maximum(padded[:, :, 2:])
    return rows[..., :-2].maximum(rows[..., 1:-1]).maximum(rows[..., 2:])
