"""The probability above which a model says yes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zqba.core.errors import InputError

EVEN_ODDS = 0.5
# A quantised score may equal its threshold. That is a no, whichever way its logit was rounded.
TIE = 1e-5


def probabilities_in(threshold: Any) -> tuple[float, ...]:
    """Reads one threshold or several, and refuses any that is not a probability."""
    try:
        values = np.asarray(threshold, float).ravel()
    except TypeError, ValueError:
        raise InputError(
            f"threshold must be a number, or a list with one for each output, not {threshold!r}."
        ) from None
    if not (len(values) and ((values > 0) & (values < 1)).all()):
        listed = ", ".join(f"{value:g}" for value in values)
        raise InputError(
            f"A threshold must be a probability between 0 and 1, such as 0.2, not {listed}."
        )
    return tuple(values.tolist())


def cutoffs(thresholds: Sequence[float]) -> np.ndarray:
    """Returns the log-odds above which a model with these thresholds says yes."""
    log_odds = np.log(thresholds) - np.log(np.subtract(1, thresholds))
    return np.asarray(log_odds + TIE * (log_odds != 0))
