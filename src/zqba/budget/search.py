"""The search for each image's largest strength."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from zqba.core.tensors import Floats, Rows

# From some of the images, and a strength for all, to the share of the budget that each uses.
Usage = Callable[[Rows, Floats], Floats]

FIRST_GUESS = 14.0
TYPICAL_SLOPE = 1.3  # Of the usage against strength on log-log axes: 2, less what is clipped.
TINY = 1e-12


class Pace(NamedTuple):
    unspent_share: float  # The search ends once no more than this share of the budget is left.
    first_slope: float


FINE = Pace(0.004, TYPICAL_SLOPE)
# A costly limit is searched below the strength that the others allow, where little is clipped.
COARSE = Pace(0.04, 1.9)


def largest_strength(
    usage_at: Usage, ceiling: Floats, start: Floats | float, pace: Pace = FINE
) -> Floats:
    """Returns for each image the largest strength up to `ceiling` that was seen to fit the budget.

    The usage is close to a power of the strength, so secants on log-log axes land in three or
    four tries. Rounding to 8 bits can turn it into a staircase, where bisection takes over.
    """
    log_aim = np.log(1 - pace.unspent_share / 2)
    passed, failed = np.zeros_like(ceiling), np.full_like(ceiling, np.inf)
    searching, usage = ceiling > 0, np.ones_like(ceiling)
    strength = np.maximum(np.minimum(start, ceiling), TINY)
    if not searching.any():
        return passed
    previous = None
    for attempt in range(40):
        rows = np.flatnonzero(searching)
        usage[rows] = usage_at(rows, strength)
        within = usage <= 1
        passed = np.where(searching & within, strength, passed)
        failed = np.where(searching & ~within, strength, failed)
        spent = within & (usage > 1 - pace.unspent_share)
        searching &= ~spent & (passed < ceiling) & (failed > passed * (1 + pace.unspent_share / 2))
        if not searching.any():
            break

        log_strength, log_usage = np.log(strength), np.log(np.maximum(usage, TINY))
        slope = np.full_like(usage, pace.first_slope)
        if previous is not None:
            run = log_strength - previous[0]
            np.divide(log_usage - previous[1], run, out=slope, where=run != 0)
        previous = log_strength, log_usage
        step = np.clip((log_aim - log_usage) / np.clip(slope, 0.01, 8), -2, 2)
        # On a grid, float noise in a proposal rarely moves the result.
        secant = np.exp(np.round((log_strength + step) * 2048) / 2048)
        upper = np.minimum(failed, 4 * strength)
        midpoint = np.sqrt(np.maximum(passed, upper / 16) * upper)
        stalling = (attempt >= 4 and attempt % 2 == 0) & np.isfinite(failed)
        trusted = (passed < secant) & (secant < failed) & ~stalling
        strength = np.clip(np.where(trusted, secant, midpoint), TINY, np.maximum(ceiling, TINY))
    return passed
