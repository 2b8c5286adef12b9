"""The two series of trials that are shown both as a figure and as a table."""

from bisect import bisect_right
from dataclasses import replace
from statistics import mean
from typing import NamedTuple

from zqba.app.paper.reproduction import Reproduction
from zqba.app.paper.trials import GAUSSIAN, REFERENCE_NETWORK, BankSpec, Trial, paper_trial
from zqba.data.sources.named import DATASETS

SWEPT_NETWORKS = ("mobilenetv2", "resnet18", "vgg19")
RIVALS_SURROGATE = "mobilenetv2"
# The attacks that Square is compared with, at its budget and on its images, and their maps.
RIVALS = {"noise": None, "zqba": "guided", "learned": "learned", "refined": "learned"}


class SweepPoint(NamedTuple):
    weight: float
    accuracy: float
    ssim: float


def weight_sweep(
    reproduction: Reproduction, network: str, attack: str, *, noise: bool = False
) -> list[SweepPoint]:
    """Measures each weight without a budget, as a mean over all datasets, if the profile can."""
    if not all(reproduction.has(dataset, network) for dataset in DATASETS):
        return []
    trials = [paper_trial(dataset, network).with_attack(attack) for dataset in DATASETS]
    trials = [trial.with_maps(GAUSSIAN) for trial in trials] if noise else trials
    points = []
    for weight in reproduction.profile.weights:
        unbounded = (replace(t, weight=weight, min_ssim=0.0, max_linf=255) for t in trials)
        outcomes = list(map(reproduction.measure, unbounded))
        accuracy = mean(outcome.accuracy for outcome in outcomes)
        points.append(SweepPoint(weight, accuracy, mean(outcome.ssim for outcome in outcomes)))
    return points


def square_accuracies(reproduction: Reproduction, dataset: str) -> list[float]:
    """Returns the accuracy after 0, 1, 2, ... queries of Square, under the default budget."""
    queries = reproduction.profile.queries
    trial = Trial(dataset, REFERENCE_NETWORK, "square", queries=queries, few_images=True)
    outcome = reproduction.measure(trial)
    failures = (bisect_right(outcome.queries_to_fail, spent) for spent in range(queries + 1))
    return [100 * (1 - count / outcome.images) for count in failures]


def rival_accuracy(reproduction: Reproduction, dataset: str, attack: str) -> float:
    maps = BankSpec(dataset, RIVALS_SURROGATE, kind) if (kind := RIVALS[attack]) else None
    trial = Trial(dataset, REFERENCE_NETWORK, attack, maps, few_images=True)
    return reproduction.measure(trial).accuracy


def queries_to_match(accuracies: list[float], rival: float) -> int | None:
    reached = (spent for spent, accuracy in enumerate(accuracies) if accuracy <= rival + 1e-9)
    return next(reached, None)
