"""The search for each image's largest strength."""

from collections.abc import Callable

import numpy as np

from zqba.core.tensors import Floats, Rows

LossAt = Callable[[Rows, Floats], Floats]  # Of some of the images, given a strength for all.

# The search ends once no more than this share of the permitted loss is unspent.
UNSPENT_SHARE = 0.004
FIRST_GUESS = 14.0
TYPICAL_SLOPE = 1.3  # Of the loss against strength on log-log axes: 2, less what is clipped.
TINY = 1e-12


def largest_strength(
    loss_at: LossAt, permitted: Floats, ceiling: Floats, start: Floats | float = FIRST_GUESS
) -> Floats:
    """For each image, the largest strength up to `ceiling` whose loss was seen to be permitted.

    The loss is close to a power of the strength, so secants on log-log axes land in three or
    four tries. Rounding to 8 bits can turn it into a staircase, where bisection takes over.
    """
    log_aim = np.log(permitted * (1 - UNSPENT_SHARE / 2) + TINY)
    passed, failed = np.zeros_like(ceiling), np.full_like(ceiling, np.inf)
    searching, loss = ceiling > 0, np.ones_like(ceiling)
    strength = np.maximum(np.minimum(start, ceiling), TINY)
    previous = None
    for attempt in range(40):
        rows = np.flatnonzero(searching)
        loss[rows] = loss_at(rows, strength)
        within = loss <= permitted
        passed = np.where(searching & within, strength, passed)
        failed = np.where(searching & ~within, strength, failed)
        spent = within & (loss > permitted * (1 - UNSPENT_SHARE))
        searching &= ~spent & (passed < ceiling) & (failed > passed * 1.002)
        if not searching.any():
            break

        log_strength, log_loss = np.log(strength), np.log(np.maximum(loss, TINY))
        slope = np.full_like(loss, TYPICAL_SLOPE)
        if previous is not None:
            run = log_strength - previous[0]
            np.divide(log_loss - previous[1], run, out=slope, where=run != 0)
        previous = log_strength, log_loss
        step = np.clip((log_aim - log_loss) / np.clip(slope, 0.01, 8), -2, 2)
        # On a grid, float noise in a proposal rarely moves the result.
        secant = np.exp(np.round((log_strength + step) * 2048) / 2048)
        upper = np.minimum(failed, 4 * strength)
        midpoint = np.sqrt(np.maximum(passed, upper / 16) * upper)
        stalling = (attempt >= 4 and attempt % 2 == 0) & np.isfinite(failed)
        trusted = (passed < secant) & (secant < failed) & ~stalling
        strength = np.clip(np.where(trusted, secant, midpoint), TINY, np.maximum(ceiling, TINY))
    return passed
