"""The paper's claims, each as comparisons that should all come out true."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import pairwise, product, starmap
from statistics import mean
from typing import get_args

from zqba.app.paper import experiments, published
from zqba.app.paper.experiments import reference_trial
from zqba.app.paper.reproduction import Reproduction
from zqba.app.paper.tables import NOT_RUN, Table
from zqba.app.paper.trials import GAUSSIAN, PAPER_ATTACKS, Outcome, Trial, paper_trial
from zqba.core import defaults
from zqba.data.sources.named import DATASETS
from zqba.evaluation.results import sign_test
from zqba.evaluation.results.comparison import SIGNIFICANCE
from zqba.models.networks import PAPER_NETWORKS

Comparisons = Iterator[bool | None]  # None where the images at hand cannot tell.

CIFARS, TINY = ("cifar10", "cifar100"), "tiny-imagenet"
HEAT_MAPS = [kind for kind in published.MAP_KINDS if kind != "guided"]
SAME_SSIM = 0.005  # The paper prints two digits.
AS_GOOD_POINTS = 2


def claims(lab: Reproduction) -> Table:
    def verdict(comparisons: Comparisons) -> str:
        results = list(comparisons)
        true, false, close = (results.count(value) for value in (True, False, None))
        if not results:
            return NOT_RUN
        word = "partly held" if true > false else "did not hold" if false else "not shown"
        word = "held" if true == len(results) else word
        return f"{word} ({true}, {false}, {close})"

    rows = [
        (claim, *(verdict(compare(lab, attack)) for attack in PAPER_ATTACKS))
        for claim, compare in CLAIMS.items()
    ]
    note = (
        "In brackets: the measured cases for the claim, against it, and too close to call. Two "
        "accuracies on the same images differ if McNemar's test gives p < 0.05; other cases are "
        "taken as they stand. `zqba` holds SSIM to 0.95 by construction."
    )
    return Table("claims", "The paper's claims", note, ("Claim", *PAPER_ATTACKS), rows)


def _is_lower(right: str, other_right: str) -> bool | None:
    pairs = Counter(zip(right, other_right, strict=True))
    lost, gained = pairs["0", "1"], pairs["1", "0"]
    return lost > gained if sign_test(lost, gained) < SIGNIFICANCE else None


def _is_stronger(outcome: Outcome, other: Outcome) -> bool | None:
    return _is_lower(outcome.right_after, other.right_after)


def _measured(lab: Reproduction, *trials: Trial) -> Iterator[list[Outcome]]:
    """The outcomes of all the trials, or nothing if one is not in the profile."""
    outcomes = [outcome for trial in trials if (outcome := lab.measure(trial))]
    if len(outcomes) == len(trials):
        yield outcomes


def _transfers(attack: str) -> Iterator[Trial]:
    for dataset, target, source in product(DATASETS, PAPER_NETWORKS, PAPER_NETWORKS):
        if source != target:
            yield paper_trial(dataset, target, attack, source)


def _resnets_lead(lab: Reproduction, _attack: str) -> Comparisons:
    for dataset, first, second in product(CIFARS, PAPER_NETWORKS, PAPER_NETWORKS):
        if first.startswith("resnet") and not second.startswith("resnet"):
            ours, other = (lab.clean_accuracy(dataset, name) for name in (first, second))
            if ours is not None and other is not None:
                yield ours > other


def _keeps_ssim(lab: Reproduction, attack: str) -> Comparisons:
    for trial in _transfers(attack):
        yield from (outcome.ssim >= defaults.MIN_SSIM for (outcome,) in _measured(lab, trial))


def _crosses_networks(lab: Reproduction, attack: str) -> Comparisons:
    for trial in _transfers(attack):
        yield from (_is_lower(o.right_after, o.right_before) for (o,) in _measured(lab, trial))


def _beats_noise(lab: Reproduction, attack: str) -> Comparisons:
    for trial in _transfers(attack):
        for maps, noise in _measured(lab, trial, trial.with_maps(GAUSSIAN)):
            yield _is_stronger(maps, noise)


def _best_source(
    lab: Reproduction, attack: str, dataset: str, target: str, claimed: str
) -> Comparisons:
    for rival in (source for source in PAPER_NETWORKS if source != claimed):
        trials = (paper_trial(dataset, target, attack, source) for source in (claimed, rival))
        yield from starmap(_is_stronger, _measured(lab, *trials))


def _smallest_is_best(lab: Reproduction, attack: str) -> Comparisons:
    for dataset, target in product(CIFARS, PAPER_NETWORKS):
        yield from _best_source(lab, attack, dataset, target, "mobilenetv2")


def _own_is_best(lab: Reproduction, attack: str) -> Comparisons:
    for target in PAPER_NETWORKS:
        yield from _best_source(lab, attack, TINY, target, target)


def _relative_drops(lab: Reproduction, attack: str) -> Iterator[list[float]]:
    """For each network, in the order of Table 3's columns."""
    for network in PAPER_NETWORKS:
        trials = (paper_trial(to, network, attack, source=of) for of, to in published.TRANSFERS)
        for outcomes in _measured(lab, *trials):
            yield [outcome.drop / (outcome.clean_accuracy or 1) for outcome in outcomes]


def _crosses_datasets(lab: Reproduction, attack: str) -> Comparisons:
    for network, (source, dataset) in product(PAPER_NETWORKS, published.TRANSFERS):
        for (outcome,) in _measured(lab, paper_trial(dataset, network, attack, source=source)):
            yield _is_lower(outcome.right_after, outcome.right_before)


def _enlarging_is_stronger(lab: Reproduction, attack: str) -> Comparisons:
    return (mean(drops[:2]) > mean(drops[2:]) for drops in _relative_drops(lab, attack))


def _more_classes_suffer_more(lab: Reproduction, attack: str) -> Comparisons:
    return (drops[3] > drops[2] for drops in _relative_drops(lab, attack))


def _beats_one_query(lab: Reproduction, attack: str) -> Comparisons:
    for dataset, baseline in product(DATASETS, ("square", "zoo")):
        trials = reference_trial(dataset, attack), experiments.one_query_trial(dataset, baseline)
        yield from starmap(_is_stronger, _measured(lab, *trials))


def _against_heat_maps(lab: Reproduction, attack: str) -> Iterator[list[Outcome]]:
    for dataset, kind in product(DATASETS, HEAT_MAPS):
        guided = reference_trial(dataset, attack)
        yield from _measured(lab, guided, guided.with_maps(kind))


def _guided_is_stronger(lab: Reproduction, attack: str) -> Comparisons:
    return starmap(_is_stronger, _against_heat_maps(lab, attack))


def _guided_is_fainter(lab: Reproduction, attack: str) -> Comparisons:
    """Where the budget holds both at its floor, SSIM says nothing of the maps."""
    for guided, heat in _against_heat_maps(lab, attack):
        yield None if abs(guided.ssim - heat.ssim) < SAME_SSIM else guided.ssim > heat.ssim


def _random_will_do(lab: Reproduction, attack: str) -> Comparisons:
    for dataset in DATASETS:
        trials = (reference_trial(dataset, attack, way) for way in get_args(defaults.Selection))
        for random, *others in _measured(lab, *trials):
            yield random.accuracy <= min(other.accuracy for other in others) + AS_GOOD_POINTS


def _weight_trades_off(lab: Reproduction, attack: str) -> Comparisons:
    for network in experiments.SWEPT_NETWORKS:
        for lighter, heavier in pairwise(experiments.weight_sweep(lab, network, attack)):
            yield heavier.accuracy < lighter.accuracy and heavier.ssim < lighter.ssim


def _weight_is_the_limit(lab: Reproduction, attack: str) -> Comparisons:
    for network in experiments.SWEPT_NETWORKS:
        if points := experiments.weight_sweep(lab, network, attack):
            permitted = [point.weight for point in points if point.ssim >= defaults.MIN_SSIM]
            yield max(permitted, default=None) == defaults.WEIGHT


CLAIMS: dict[str, Callable[[Reproduction, str], Comparisons]] = {
    "The ResNets are the most accurate on CIFAR (Table 1)": _resnets_lead,
    "Mean SSIM is 0.95 or more": _keeps_ssim,
    "Maps from another network lower accuracy (Table 2)": _crosses_networks,
    "They lower it more than noise does (implied; the paper has no control)": _beats_noise,
    "On CIFAR, the smallest network gives the strongest maps †": _smallest_is_best,
    "On Tiny ImageNet, the target's own architecture does †": _own_is_best,
    "Maps from another dataset lower accuracy (Table 3)": _crosses_datasets,
    "Enlarged maps cost a larger share of it than shrunken ones": _enlarging_is_stronger,
    "CIFAR-100 loses a larger share than CIFAR-10": _more_classes_suffer_more,
    "It beats Square and ZOO at one query (Table 4) †": _beats_one_query,
    "Guided maps are stronger than heat maps (Table 5) †": _guided_is_stronger,
    "Guided maps keep a higher SSIM than heat maps †": _guided_is_fainter,
    f"Random selection is within {AS_GOOD_POINTS} points of the best (Table 6) †": _random_will_do,
    "More weight lowers both accuracy and SSIM (Figure 3) †": _weight_trades_off,
    "0.4 is the largest weight with SSIM of 0.95": _weight_is_the_limit,
}
