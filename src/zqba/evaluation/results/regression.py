"""Whether a new model is really worse than an old one, from their answers on the same images."""

import math
from statistics import NormalDist
from typing import Literal

from zqba.evaluation.results import sign_test

Verdict = Literal["worse", "not worse", "too few images"]

FALSE_ALARMS = 0.05
MISSES = 0.05
# No number of images shows that a drop is exactly 0, so a pass rules out only drops that exceed
# the allowed one by this much.
RESOLUTION = 0.05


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
