"""The paper's claims, each as comparisons that should all come out true."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise, permutations, product
from statistics import mean
from typing import get_args

from zqba.app.paper import published
from zqba.app.paper.experiments import SWEPT_NETWORKS, weight_sweep
from zqba.app.paper.reproduction import Reproduction
from zqba.app.paper.tables import NOT_RUN, REFERENCE_TRIALS, Table
from zqba.app.paper.trials import (
    GAUSSIAN,
    PAPER_ATTACKS,
    Outcome,
    Trial,
    one_query_trial,
    paper_trial,
    transfer_trials,
)
from zqba.core.defaults import MIN_SSIM, WEIGHT, Selection
from zqba.data.sources.named import DATASETS
from zqba.evaluation.results.comparison import SIGNIFICANCE
from zqba.evaluation.results.statistics import sign_test
from zqba.models.networks import PAPER_NETWORKS

Comparisons = Sequence[bool | None]  # None where the images at hand cannot tell.

CIFARS = "cifar10", "cifar100"
SAME_SSIM = 0.005  # The paper prints two digits.
AS_GOOD_POINTS = 2

# The cases that claims are about. A case is the trials whose outcomes one comparison needs.
ACROSS_NETWORKS = [
    [paper_trial(dataset, target, surrogate)]
    for dataset, (target, surrogate) in product(DATASETS, permutations(PAPER_NETWORKS, 2))
]
AGAINST_NOISE = [[trial, trial.with_maps(GAUSSIAN)] for (trial,) in ACROSS_NETWORKS]
SMALLEST_AGAINST_OTHERS = [
    [paper_trial(dataset, target, "mobilenetv2"), paper_trial(dataset, target, rival)]
    for dataset, target, rival in product(CIFARS, PAPER_NETWORKS, PAPER_NETWORKS)
    if rival != "mobilenetv2"
]
OWN_AGAINST_OTHERS = [
    [paper_trial("tiny-imagenet", target), paper_trial("tiny-imagenet", target, rival)]
    for target, rival in permutations(PAPER_NETWORKS, 2)
]
TABLE_3_ROWS = [transfer_trials(network) for network in PAPER_NETWORKS]
ACROSS_DATASETS = [[trial] for row in TABLE_3_ROWS for trial in row]
AGAINST_ONE_QUERY = [
    [trial, one_query_trial(trial.dataset, baseline)]
    for trial, baseline in product(REFERENCE_TRIALS, ("square", "zoo"))
]
AGAINST_HEAT_MAPS = [
    [trial, trial.with_maps(kind)]
    for trial, kind in product(REFERENCE_TRIALS, published.MAP_KINDS)
    if kind != "guided"
]
SELECTIONS = [[replace(t, select=way) for way in get_args(Selection)] for t in REFERENCE_TRIALS]


def claims(reproduction: Reproduction) -> Table:
    note = (
        "In brackets: the measured cases for the claim, against it, and too close to call. Two "
        "accuracies on the same images differ if McNemar's test gives p < 0.05; other cases are "
        "taken as they stand. `zqba` holds SSIM to 0.95 by construction."
    )
    table = Table("claims", "The paper's claims", note, ("Claim", *PAPER_ATTACKS))
    by_attack = [_evidence(reproduction, attack) for attack in PAPER_ATTACKS]
    for claim in by_attack[0]:
        table.add(claim, *(_verdict(evidence[claim]) for evidence in by_attack))
    return table


def _evidence(reproduction: Reproduction, attack: str) -> dict[str, Comparisons]:
    """Returns each claim's comparisons for one of the paper's attacks."""

    def each(cases: Iterable[list[Trial]], compare: Callable[..., bool | None]) -> Comparisons:
        cases = ([t.with_attack(attack) if t.maps else t for t in case] for case in cases)
        covered = (case for case in cases if all(map(reproduction.covers, case)))
        return [compare(*map(reproduction.measure, case)) for case in covered]

    sweeps = [weight_sweep(reproduction, network, attack) for network in SWEPT_NETWORKS]
    return {
        "The ResNets are the most accurate on CIFAR (Table 1)": _resnets_lead(reproduction),
        "Mean SSIM is 0.95 or more": each(ACROSS_NETWORKS, lambda found: found.ssim >= MIN_SSIM),
        "Maps from another network lower accuracy (Table 2)": each(ACROSS_NETWORKS, _lowers),
        "They lower it more than noise does (implied; the paper has no control)": each(
            AGAINST_NOISE, _is_stronger
        ),
        "On CIFAR, the smallest network gives the strongest maps †": each(
            SMALLEST_AGAINST_OTHERS, _is_stronger
        ),
        "On Tiny ImageNet, the target's own architecture does †": each(
            OWN_AGAINST_OTHERS, _is_stronger
        ),
        "Maps from another dataset lower accuracy (Table 3)": each(ACROSS_DATASETS, _lowers),
        "Enlarged maps cost a larger share of it than shrunken ones": each(
            TABLE_3_ROWS, lambda *row: _share_lost(*row[:2]) > _share_lost(*row[2:])
        ),
        "CIFAR-100 loses a larger share than CIFAR-10": each(
            TABLE_3_ROWS, lambda *row: _share_lost(row[3]) > _share_lost(row[2])
        ),
        "It beats Square and ZOO at one query (Table 4) †": each(AGAINST_ONE_QUERY, _is_stronger),
        "Guided maps are stronger than heat maps (Table 5) †": each(
            AGAINST_HEAT_MAPS, _is_stronger
        ),
        "Guided maps keep a higher SSIM than heat maps †": each(AGAINST_HEAT_MAPS, _is_fainter),
        f"Random selection is within {AS_GOOD_POINTS} points of the best (Table 6) †": each(
            SELECTIONS, _is_as_good
        ),
        "More weight lowers both accuracy and SSIM (Figure 3) †": [
            heavier.accuracy < lighter.accuracy and heavier.ssim < lighter.ssim
            for points in sweeps
            for lighter, heavier in pairwise(points)
        ],
        "0.4 is the largest weight with SSIM of 0.95": [
            max((point.weight for point in points if point.ssim >= MIN_SSIM), default=0) == WEIGHT
            for points in filter(None, sweeps)
        ],
    }


def _verdict(comparisons: Comparisons) -> str:
    true, false, close = map(comparisons.count, (True, False, None))
    if true == len(comparisons):
        return f"held ({true}, 0, 0)" if true else NOT_RUN
    word = "partly held" if true > false else "did not hold" if false else "not shown"
    return f"{word} ({true}, {false}, {close})"


def _resnets_lead(reproduction: Reproduction) -> Comparisons:
    accuracies = (
        (reproduction.clean_accuracy(dataset, first), reproduction.clean_accuracy(dataset, second))
        for dataset, first, second in product(CIFARS, PAPER_NETWORKS, PAPER_NETWORKS)
        if first.startswith("resnet") and not second.startswith("resnet")
    )
    return [ours > other for ours, other in accuracies if ours is not None and other is not None]


def _is_lower(right: str, other_right: str) -> bool | None:
    """Compares two accuracies on the same images by McNemar's test."""
    pairs = Counter(zip(right, other_right, strict=True))
    lost, gained = pairs["0", "1"], pairs["1", "0"]
    return lost > gained if sign_test(lost, gained) < SIGNIFICANCE else None


def _lowers(outcome: Outcome) -> bool | None:
    return _is_lower(outcome.right_after, outcome.right_before)


def _is_stronger(outcome: Outcome, other: Outcome) -> bool | None:
    return _is_lower(outcome.right_after, other.right_after)


def _is_fainter(outcome: Outcome, other: Outcome) -> bool | None:
    """Compares SSIM, which says nothing of the maps where the budget holds both at its floor."""
    return None if abs(outcome.ssim - other.ssim) < SAME_SSIM else outcome.ssim > other.ssim


def _is_as_good(outcome: Outcome, *others: Outcome) -> bool:
    return outcome.accuracy <= min(other.accuracy for other in others) + AS_GOOD_POINTS


def _share_lost(*outcomes: Outcome) -> float:
    return mean(outcome.share_lost for outcome in outcomes)
