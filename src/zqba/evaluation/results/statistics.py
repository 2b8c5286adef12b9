"""Intervals for rates, and tests of whether one model is really worse than another."""

import math
from statistics import NormalDist
from typing import Literal

Verdict = Literal["worse", "not worse", "too few images"]

FALSE_ALARMS = 0.05
MISSES = 0.05
# No number of images shows that a drop is exactly 0, so a pass rules out only drops that exceed
# the allowed one by this much.
RESOLUTION = 0.05


def wilson_interval(hits: int, trials: int, confidence: float = 0.95) -> tuple[float, float]:
    """Returns Wilson's score interval for a rate, which holds near 0 and 1 and for few trials."""
    # scipy.stats.binomtest has this too, but importing it would add 0.8 s to every command.
    if trials == 0:
        return 0.0, 1.0
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    centre = (hits + z**2 / 2) / (trials + z**2)
    reach = z * math.sqrt(hits * (trials - hits) / trials + z**2 / 4) / (trials + z**2)
    return (centre - reach if hits else 0.0), (centre + reach if hits < trials else 1.0)


def sign_test(first: int, second: int) -> float:
    """Returns the chance that a fair coin splits at least this unevenly, in either direction."""
    from scipy.special import bdtr

    return min(2 * float(bdtr(min(first, second), first + second, 0.5)), 1.0)


def verdict(lost: int, gained: int, images: int, allowed: float, comparisons: int = 1) -> Verdict:
    """Judges a drop in accuracy against the `allowed` one, which is a rate in 0..1.

    Args:
        lost: How many images only the old model has right.
        gained: How many images only the new model has right.
        comparisons: How many pairs of models share the chance of a false alarm.
    """
    exceeds = lost - gained > allowed * images + 1e-9
    if exceeds and sign_test(lost, gained) / 2 < FALSE_ALARMS / comparisons:
        return "worse"
    ruled_out = largest_drop(lost, gained, images) <= allowed + RESOLUTION
    return "not worse" if ruled_out else "too few images"


def largest_drop(lost: int, gained: int, images: int) -> float:
    """Returns the end of Tango's (1998) one-sided 95% score interval for a paired difference."""
    from scipy.optimize import brentq

    z, observed = NormalDist().inv_cdf(1 - MISSES), (lost - gained) / images

    def excess(drop: float) -> float:
        # The most likely chance of a gained image, if the true drop is this.
        b = -lost - gained + (2 * images - lost + gained) * drop
        root = math.sqrt(max(b**2 + 8 * images * gained * drop * (1 - drop), 0))
        variance = ((root - b) / (2 * images) + drop * (1 - drop)) / images
        return drop - observed - z * math.sqrt(max(variance, 0))

    return 1.0 if lost == images else float(brentq(excess, observed + 1e-9, 1))
