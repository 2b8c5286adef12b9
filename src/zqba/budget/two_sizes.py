"""Holding the budget both on a large photo and on what a target sees after shrinking it."""

from collections.abc import Callable

import numpy as np
from torch.nn import functional as F

from zqba.budget.enlarged import EnlargedPerturbation
from zqba.budget.on_device import DevicePerturbation, EnlargedDevicePerturbation
from zqba.budget.perturbation import Perturbation
from zqba.budget.search import FINE, TYPICAL_SLOPE, Pace, Usage, largest_strength
from zqba.core.images import Batch, distance, linf, take_rows
from zqba.core.tensors import Floats, Pixels, Rows

type Plain = Perturbation | DevicePerturbation
type Enlarged = EnlargedPerturbation | EnlargedDevicePerturbation
# From some rows' clean and attacked pixels to the share of the budget that each uses.
type ShareUsed = Callable[[Rows, Pixels, Pixels], Floats]

CLIP_LOWERINGS = 12
OVER_BUDGET = 40.0  # Any usage far above 1 turns the search back.
# Lowering the clips usually frees 2 to 8% of the budget, so the searches before it may end this far
# over. With that much room they need one or two tries. The search after it is exact.
LEEWAY = 1.02
ROOM = LEEWAY - 1 + FINE.unspent_share
FROM_AFAR, FROM_NEARBY = Pace(ROOM, TYPICAL_SLOPE), Pace(ROOM, 1.1)
# Enlarging a pattern and shrinking it again smooths it, which leaves about this share of its usage.
LEFT_AFTER_RESIZING = 0.885


def at_full_size(batch: Batch, small: Plain) -> Enlarged:
    if isinstance(small, DevicePerturbation):
        return EnlargedDevicePerturbation(batch, small)
    return EnlargedPerturbation(batch, small)


def usage_of(perturbation: Plain | Enlarged, share_used: ShareUsed) -> Usage:
    """Returns the usage at the perturbation's own size."""
    clean, apply = perturbation.clean, perturbation.apply
    return lambda rows, strength: share_used(rows, take_rows(clean, rows), apply(rows, strength))


def estimate_strength(small_usage: Usage, ceiling: Floats, guess: Floats | float) -> Floats:
    """Estimates what `fit_at_both_sizes` will find, from the shrunken photos alone."""
    usage = _scaled(small_usage, LEFT_AFTER_RESIZING / LEEWAY)
    return largest_strength(usage, ceiling, guess, FROM_AFAR)


def fit_at_both_sizes(
    perturbation: Enlarged, share_used: ShareUsed, ceiling: Floats, guess: Floats
) -> tuple[Floats, Usage]:
    """Returns each image's strength, and the usage at both sizes to check a lower one by.

    It lowers the perturbation's clips where it must.
    """
    small, full_usage = perturbation.small, usage_of(perturbation, share_used)

    def shrunk_usage(rows: Rows, strength: Floats) -> Floats:
        clean = take_rows(small.clean, rows)
        return share_used(rows, clean, perturbation.shrunk(rows, strength))

    def larger_usage(rows: Rows, strength: Floats) -> Floats:
        return np.asarray(np.maximum(full_usage(rows, strength), shrunk_usage(rows, strength)))

    def usage_at_both_sizes(rows: Rows, strength: Floats) -> Floats:
        moved = linf(take_rows(small.clean, rows), perturbation.shrunk(rows, strength))
        return np.where(moved > small.max_linf, OVER_BUDGET, larger_usage(rows, strength))

    # Two rough searches come near enough to show where the clips must be lowered.
    strength = largest_strength(_scaled(shrunk_usage, 1 / LEEWAY), ceiling, guess, FROM_NEARBY)
    strength = largest_strength(_scaled(full_usage, 1 / LEEWAY), strength, strength, FROM_NEARBY)
    _remove_overshoot(perturbation, strength)
    # This one keeps the budget. If more clips are then lowered, the last one checks all again.
    strength = largest_strength(larger_usage, strength, strength)
    if _remove_overshoot(perturbation, strength):  # A lower strength can overshoot in new places.
        strength = largest_strength(usage_at_both_sizes, strength, strength)
    return strength, usage_at_both_sizes


def _scaled(usage: Usage, factor: float) -> Usage:
    return lambda rows, strength: factor * usage(rows, strength)


def _remove_overshoot(perturbation: Enlarged, strength: Floats) -> bool:
    """Lowers the clips wherever bicubic shrinking carries a clipped change past the limit.

    It returns whether there was any such place.
    """
    small, rows = perturbation.small, np.arange(len(strength))
    for lowerings in range(CLIP_LOWERINGS):
        clean, shrunk = take_rows(small.clean, rows), perturbation.shrunk(rows, strength)
        overshoots = np.flatnonzero(linf(clean, shrunk) > small.max_linf)
        if not len(rows := rows[overshoots]):
            return lowerings > 0
        moved = distance(take_rows(clean, overshoots), take_rows(shrunk, overshoots))
        excess = moved.clamp_(min=small.max_linf).sub_(small.max_linf)
        perturbation.lower_clips(rows, _widened(excess))
    return True


def _widened(values: Pixels) -> Pixels:
    """Takes the maximum of each 3x3 square. For three planes, `max_pool2d` is far slower."""
    padded = F.pad(values, (1, 1, 1, 1))
    rows = padded[:, :, :-2].maximum(padded[:, :, 1:-1]).maximum(padded[:, :, 2:])
    return rows[..., :-2].maximum(rows[..., 1:-1]).maximum(rows[..., 2:])
