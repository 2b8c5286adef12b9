"""How well scores rank the images that have a label above those that lack it."""

from typing import NamedTuple

import numpy as np


class Roc(NamedTuple):
    """The points of a ROC curve, from the strictest threshold to the loosest."""

    false_alarm_rates: np.ndarray
    detection_rates: np.ndarray

    @property
    def area(self) -> float:
        heights = (self.detection_rates[1:] + self.detection_rates[:-1]) / 2
        return float(np.diff(self.false_alarm_rates) @ heights)


def roc_curve(truth: np.ndarray, scores: np.ndarray) -> Roc | None:
    """Returns None unless some images have the label and some lack it."""
    if truth.all() or not truth.any():
        return None
    _, ranks = np.unique(-scores, return_inverse=True)  # Equal scores pass a threshold together.
    passed = (np.append(0, np.bincount(ranks, among).cumsum()) for among in (~truth, truth))
    return Roc(*(counts / counts[-1] for counts in passed))


def error_by_chance(truth: np.ndarray) -> float:
    """Returns the standard deviation of the area for scores that are unrelated to the label."""
    positives = int(truth.sum())
    return float(np.sqrt((len(truth) + 1) / (12 * positives * (len(truth) - positives))))
