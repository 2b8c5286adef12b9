"""Tables 1 to 6, and the figures' numbers. A cell is accuracy in %, with mean SSIM in brackets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from operator import add
from typing import cast

import torch

from zqba.app.paper import experiments, published
from zqba.app.paper.reproduction import Reproduction
from zqba.app.paper.trials import GAUSSIAN, PAPER_ATTACKS, REFERENCE_NETWORK, Trial, paper_trial
from zqba.core.defaults import Selection
from zqba.data.sources.named import DATASETS
from zqba.models.networks import PAPER_NETWORKS
from zqba.models.networks.spec import NetworkSpec

Row = Sequence[str]

NOT_RUN, WHITE_BOX, PAPER = "not run", "†", "paper"
NOISE_MAPS = "noise maps"
TITLES = [dataset.title for dataset in DATASETS.values()]
REFERENCE = PAPER_NETWORKS[REFERENCE_NETWORK].summary


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    note: str
    header: Row
    rows: Sequence[Row]


def clean_accuracy(lab: Reproduction) -> Table:
    def rows() -> Iterator[Row]:
        for network, architecture in PAPER_NETWORKS.items():
            printed = map(_number, published.CLEAN[network])
            yield architecture.summary, PAPER, str(published.PARAMETERS[network]), *printed
            measured = (_number(lab.clean_accuracy(dataset, network)) for dataset in DATASETS)
            yield "", "ours", f"{counted_parameters(network):.2f}", *measured

    note = (
        "Parameters are counted as the paper does: for the unchanged 1000-class network, in units "
        "of 2^20, and for the WideResNet with 10 classes, in millions."
    )
    header = "Network", "", "Parameters", *TITLES
    return Table("table-1", "Table 1: clean accuracy", note, header, list(rows()))


def counted_parameters(network: str) -> float:
    outputs, unit = (1000, 2**20) if PAPER_NETWORKS[network].torchvision_name else (10, 10**6)
    with torch.device("meta"):
        return sum(p.numel() for p in NetworkSpec(network, outputs).build().parameters()) / unit


def across_networks(lab: Reproduction) -> Table:
    def rows() -> Iterator[Row]:
        for dataset, by_target in published.ACROSS_NETWORKS.items():
            for target, printed in by_target.items():
                name = f"{DATASETS[dataset].title}, {PAPER_NETWORKS[target].summary}"
                clean = published.CLEAN[target][list(DATASETS).index(dataset)]
                marks = (WHITE_BOX * (source == target) for source in PAPER_NETWORKS)
                yield name, PAPER, _number(clean), "", *map(add, map(_number, printed), marks)
                if not lab.has(dataset, target):
                    yield "", "ours", *[NOT_RUN] * (len(PAPER_NETWORKS) + 2)
                    continue
                for attack in PAPER_ATTACKS:
                    own = paper_trial(dataset, target, attack)
                    trials = [
                        paper_trial(dataset, target, attack, source) for source in PAPER_NETWORKS
                    ]
                    cells = _cells(lab, [own.with_maps(GAUSSIAN), *trials])
                    yield "", attack, _clean(lab, own), *cells

    note = (
        "A column for each network that gave the maps. `zqba-released` takes plain gradients from "
        "MobileNetV2 and EfficientNet-B2, as the released code does."
    )
    sources = (architecture.summary for architecture in PAPER_NETWORKS.values())
    header = "Target", "", "Clean", NOISE_MAPS.capitalize(), *sources
    return Table("table-2", "Table 2: maps from other networks", note, header, list(rows()))


def across_datasets(lab: Reproduction) -> Table:
    def rows() -> Iterator[Row]:
        for network, printed in published.ACROSS_DATASETS.items():
            yield PAPER_NETWORKS[network].summary, PAPER, *map(_number, printed)
            if not lab.has("tiny-imagenet", network):
                yield "", "ours", *[NOT_RUN] * len(printed)
                continue
            attacked = (paper_trial(dataset, network, "zqba") for _, dataset in published.TRANSFERS)
            yield "", "ours, clean", *(_clean(lab, trial) for trial in attacked)
            for attack in PAPER_ATTACKS:
                trials = [
                    paper_trial(dataset, network, attack, source=source)
                    for source, dataset in published.TRANSFERS
                ]
                yield from _with_control(lab, attack, trials)

    note = (
        "Maps come from the same architecture, trained on the first dataset, and are resized to "
        "the second. Noise maps are resized in the same way."
    )
    transfers = (" → ".join(DATASETS[name].title for name in pair) for pair in published.TRANSFERS)
    header = "Network", "", *transfers
    return Table("table-3", "Table 3: maps from other datasets", note, header, list(rows()))


def baselines(lab: Reproduction) -> Table:
    def rows() -> Iterator[Row]:
        yield "Clean", PAPER, *map(_number, published.CLEAN[REFERENCE_NETWORK])
        yield "", "ours", *(_clean(lab, experiments.reference_trial(d, "zqba")) for d in DATASETS)
        for attack, name in {"square": "Square, 1 query", "zoo": "ZOO, 1 query"}.items():
            yield name, PAPER, *map(_number, published.BASELINES[attack])
            yield (
                "",
                "ours",
                *_cells(lab, [experiments.one_query_trial(d, attack) for d in DATASETS]),
            )
        yield (
            "ZQBA, 0 queries",
            PAPER,
            *(_number(a) + WHITE_BOX for a in published.BASELINES["zqba"]),
        )
        yield from _ours(lab, experiments.reference_trial, control=True)

    note = (
        "Square and ZOO run at the paper's epsilon, 8 levels on CIFAR and 4 on Tiny ImageNet, with "
        "no floor on SSIM. Queries are counted at the target. The paper's figure for ZOO on Tiny "
        "ImageNet is above its own clean accuracy, and so may be from another model."
    )
    title = f"Table 4: against query attacks, on {REFERENCE}"
    return Table("table-4", title, note, ("Attack", "", *TITLES), list(rows()))


def map_kinds(lab: Reproduction) -> Table:
    def rows() -> Iterator[Row]:
        for kind, printed in published.MAP_KINDS.items():
            yield kind, PAPER, *(_pair(*pair) + WHITE_BOX for pair in printed)
            trial_for = partial(experiments.reference_trial, kind=kind)
            yield from _ours(lab, trial_for, control=kind == "guided")

    note = "A heat map is repeated over the three channels, and then treated as any other map."
    title = f"Table 5: kinds of map, on {REFERENCE}"
    return Table("table-5", title, note, ("Maps", "", *TITLES), list(rows()))


def selections(lab: Reproduction) -> Table:
    def rows() -> Iterator[Row]:
        for select, printed in published.SELECTIONS.items():
            yield select, PAPER, *(_pair(*pair) + WHITE_BOX for pair in printed)
            trial_for = partial(experiments.reference_trial, select=cast(Selection, select))
            yield from _ours(lab, trial_for, control=select == "random")

    note = (
        "Most and least mean similarity for all three metrics. On CIFAR the paper's SSIM rows run "
        "opposite to its RMSE rows, so it may mean the metric's value."
    )
    title = f"Table 6: selecting the map, on {REFERENCE}"
    return Table("table-6", title, note, ("Selection", "", *TITLES), list(rows()))


def weights(lab: Reproduction) -> Table:
    def rows() -> Iterator[Row]:
        for network in experiments.SWEPT_NETWORKS:
            for attack, noise in product(PAPER_ATTACKS, (False, True)):
                points = experiments.weight_sweep(lab, network, attack, noise=noise)
                if not points:
                    yield (
                        PAPER_NETWORKS[network].summary,
                        "ours",
                        *[NOT_RUN] * len(lab.profile.weights),
                    )
                    break
                cells = (_pair(p.accuracy, p.ssim, 3) + WHITE_BOX * (not noise) for p in points)
                yield PAPER_NETWORKS[network].summary, _line(attack, noise), *cells

    note = (
        "With the budget off, as a mean over the three datasets. The paper prints no values for "
        "this figure, only that 0.4 is the largest weight with SSIM of 0.95."
    )
    header = "Network", "", *map(str, lab.profile.weights)
    return Table("figure-3", "Figure 3: the weight of the map", note, header, list(rows()))


def queries_needed(lab: Reproduction) -> Table:
    def cell(trial: Trial) -> str:
        outcome = lab.measure(trial)
        assert outcome is not None
        accuracies = experiments.square_accuracies(lab, trial.dataset)
        needed = experiments.queries_to_match(accuracies, outcome.accuracy)
        count = f"over {lab.profile.queries}" if needed is None else needed
        return f"{count} ({outcome.accuracy:.1f}%)"

    by_attack = zip(*map(experiments.zero_query_rivals, DATASETS), strict=True)
    clean = (f"0 ({experiments.square_accuracies(lab, dataset)[0]:.1f}%)" for dataset in DATASETS)
    rows = [("none", *clean), *((trials[0].attack, *map(cell, trials)) for trials in by_attack)]
    note = (
        f"Queries an image until Square brings {REFERENCE} down to the accuracy in brackets, on "
        f"{lab.profile.query_images:,} images. All attacks keep the default budget, and the "
        f"surrogate is {PAPER_NETWORKS[experiments.QUERY_PLOT_SURROGATE].summary}."
    )
    title = "Not in the paper: the queries that Square needs to match each attack"
    return Table("figure-queries", title, note, ("Attack", *TITLES), rows)


TABLES = (
    *(clean_accuracy, across_networks, across_datasets, baselines, map_kinds, selections),
    *(weights, queries_needed),
)


def _ours(
    lab: Reproduction, trial_for: Callable[[str, str], Trial], *, control: bool
) -> Iterator[Row]:
    for attack in PAPER_ATTACKS:
        rows = _with_control(lab, attack, [trial_for(dataset, attack) for dataset in DATASETS])
        yield from rows if control else [next(rows)]


def _with_control(lab: Reproduction, attack: str, trials: Sequence[Trial]) -> Iterator[Row]:
    yield "", attack, *_cells(lab, trials)
    yield "", _line(attack, noise=True), *_cells(lab, [t.with_maps(GAUSSIAN) for t in trials])


def _line(attack: str, noise: bool) -> str:
    return f"{attack}, {NOISE_MAPS}" if noise else attack


def _cells(lab: Reproduction, trials: Sequence[Trial]) -> list[str]:
    return [
        _pair(outcome.accuracy, outcome.ssim, 3) + WHITE_BOX * outcome.white_box
        if (outcome := lab.measure(trial))
        else NOT_RUN
        for trial in trials
    ]


def _clean(lab: Reproduction, trial: Trial) -> str:
    outcome = lab.measure(trial)
    return _number(outcome.clean_accuracy if outcome else None)


def _pair(accuracy: float, ssim: float, digits: int = 2) -> str:
    return f"{accuracy:.2f} ({ssim:.{digits}f})"


def _number(value: float | None) -> str:
    return NOT_RUN if value is None else f"{value:.2f}"
