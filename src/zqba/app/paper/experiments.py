"""The trials behind Tables 4 to 6 and the figures, which the claims look at too."""

from bisect import bisect_right
from dataclasses import replace
from statistics import mean
from typing import NamedTuple

from zqba.app.paper import published
from zqba.app.paper.reproduction import Reproduction
from zqba.app.paper.trials import GAUSSIAN, REFERENCE_NETWORK, Maps, Trial, paper_trial
from zqba.core.defaults import Selection
from zqba.data.sources.named import DATASETS

SWEPT_NETWORKS = ("mobilenetv2", "resnet18", "vgg19")
QUERY_PLOT_SURROGATE = "mobilenetv2"


class SweepPoint(NamedTuple):
    weight: float
    accuracy: float
    ssim: float


def reference_trial(
    dataset: str, attack: str, select: Selection = "random", kind: str = "guided"
) -> Trial:
    return Trial(
        dataset, REFERENCE_NETWORK, attack, Maps(dataset, REFERENCE_NETWORK, kind), select=select
    )


def one_query_trial(dataset: str, attack: str) -> Trial:
    epsilon = published.EPSILON[dataset]
    return Trial(dataset, REFERENCE_NETWORK, attack, min_ssim=0.0, max_linf=epsilon, queries=1)


def weight_sweep(
    lab: Reproduction, network: str, attack: str, *, noise: bool = False
) -> list[SweepPoint]:
    """With the budget off, averaged over the datasets. Empty unless the network has all three."""
    points = []
    for weight in lab.profile.weights if all(lab.has(d, network) for d in DATASETS) else ():
        trials = (paper_trial(dataset, network, attack) for dataset in DATASETS)
        unbounded = (replace(t, weight=weight, min_ssim=0.0, max_linf=255) for t in trials)
        measured = [lab.measure(t.with_maps(GAUSSIAN) if noise else t) for t in unbounded]
        accuracy = mean(outcome.accuracy for outcome in measured if outcome)
        points.append(SweepPoint(weight, accuracy, mean(o.ssim for o in measured if o)))
    return points


def zero_query_rivals(dataset: str) -> list[Trial]:
    """What Square is compared with: at its budget, on its images, and from another network."""
    guided, learned = (Maps(dataset, QUERY_PLOT_SURROGATE, kind) for kind in ("guided", "learned"))
    return [
        Trial(dataset, REFERENCE_NETWORK, attack, maps, few_images=True)
        for attack, maps in {
            "noise": None,
            "zqba": guided,
            "learned": learned,
            "refined": learned,
        }.items()
    ]


def square_accuracies(lab: Reproduction, dataset: str) -> list[float]:
    """Accuracy after 0, 1, 2, ... queries of one long search under the default budget."""
    queries = lab.profile.queries
    trial = Trial(dataset, REFERENCE_NETWORK, "square", queries=queries, few_images=True)
    outcome = lab.measure(trial)
    assert outcome is not None
    return [
        100 * (1 - bisect_right(outcome.queries_to_fail, spent) / outcome.images)
        for spent in range(queries + 1)
    ]


def queries_to_match(accuracies: list[float], rival: float) -> int | None:
    reached = (spent for spent, accuracy in enumerate(accuracies) if accuracy <= rival + 1e-9)
    return next(reached, None)
