"""Tables 1 to 6, and the figures' numbers.

A cell is accuracy in %, with the reach of its 95% interval, and the mean SSIM in brackets.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch

from zqba.app.paper import experiments, published
from zqba.app.paper.reproduction import Reproduction
from zqba.app.paper.trials import (
    GAUSSIAN,
    PAPER_ATTACKS,
    REFERENCE_NETWORK,
    RELEASED,
    Outcome,
    Trial,
    default_trial,
    one_query_trial,
    paper_trial,
    transfer_trials,
)
from zqba.data.sources.named import DATASETS
from zqba.evaluation.results.statistics import wilson_interval
from zqba.models.networks import PAPER_NETWORKS
from zqba.models.networks.spec import NetworkSpec

NOT_RUN, WHITE_BOX = "not run", "†"
TITLES = [dataset.title for dataset in DATASETS.values()]
NAMES = {network: architecture.summary for network, architecture in PAPER_NETWORKS.items()}
REFERENCE = NAMES[REFERENCE_NETWORK]
REFERENCE_TRIALS = [paper_trial(dataset) for dataset in DATASETS]


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    note: str
    header: Sequence[str]
    rows: list[Sequence[str]] = field(default_factory=list)

    def add(self, *cells: str) -> None:
        """Adds a row. Any cells that it lacks at the end were not run."""
        self.rows.append([*cells, *[NOT_RUN] * (len(self.header) - len(cells))])


def clean_accuracy(reproduction: Reproduction) -> Table:
    note = (
        "Parameters are counted as the paper does: for the unchanged 1000-class network, in units "
        "of 2^20, and for the WideResNet with 10 classes, in millions."
    )
    header = "Network", "", "Parameters", *TITLES
    table = Table("table-1", "Table 1: clean accuracy", note, header)
    for network, name in NAMES.items():
        printed = map(_cell, published.CLEAN[network])
        table.add(name, "paper", str(published.PARAMETERS[network]), *printed)
        measured = (_cell(reproduction.clean_accuracy(dataset, network)) for dataset in DATASETS)
        table.add("", "ours", f"{counted_parameters(network):.2f}", *measured)
    return table


def counted_parameters(network: str) -> float:
    outputs, unit = (1000, 2**20) if PAPER_NETWORKS[network].torchvision_name else (10, 10**6)
    with torch.device("meta"):
        return sum(p.numel() for p in NetworkSpec(network, outputs).build().parameters()) / unit


def across_networks(reproduction: Reproduction) -> Table:
    note = (
        "A column for each network that gave the maps. `zqba-released` takes plain gradients from "
        "MobileNetV2 and EfficientNet-B2, as the released code does. Δ is the strongest of the "
        "seven, less the clean accuracy. `refined` is zqba's default attack, at `zqba`'s budget."
    )
    header = "Target", "", "Clean", *NAMES.values(), "Δ", "Noise maps", "refined"
    table = Table("table-2", "Table 2: maps from other networks", note, header)
    for column, dataset in enumerate(DATASETS):
        for target, printed in published.ACROSS_NETWORKS[dataset].items():
            name, clean = f"{TITLES[column]}, {NAMES[target]}", published.CLEAN[target][column]
            cells = (_cell(a, white_box=s == target) for s, a in zip(NAMES, printed, strict=True))
            table.add(name, "paper", _cell(clean), *cells, _cell(min(printed) - clean), "", "")
            if not reproduction.has(dataset, target):
                table.add("", "ours")
                continue
            for attack in PAPER_ATTACKS:
                table.add("", attack, *_from_each_network(reproduction, dataset, target, attack))
    return table


def _from_each_network(
    reproduction: Reproduction, dataset: str, target: str, attack: str
) -> list[str]:
    trials = [paper_trial(dataset, target, surrogate).with_attack(attack) for surrogate in NAMES]
    own = paper_trial(dataset, target).with_attack(attack)
    gap = min(o.accuracy - o.clean_accuracy for o in _outcomes(reproduction, trials) if o)
    (noise,) = _measured(reproduction, [own.with_maps(GAUSSIAN)])
    (default,) = _measured(reproduction, [default_trial(dataset, target)])
    cells = *_clean(reproduction, [own]), *_measured(reproduction, trials), f"{gap:.1f}", noise
    return [*cells, "" if attack == RELEASED else default]


def across_datasets(reproduction: Reproduction) -> Table:
    note = (
        "Maps come from the same architecture, trained on the first dataset, and are resized to "
        "the second. Noise maps are resized in the same way. As in the paper, the percentage is "
        "the share of the clean accuracy that was lost."
    )
    transfers = (" → ".join(DATASETS[name].title for name in pair) for pair in published.TRANSFERS)
    table = Table("table-3", "Table 3: maps from other datasets", note, ("Network", "", *transfers))
    for network, printed in published.ACROSS_DATASETS.items():
        drops = zip(printed, published.DROPS_ACROSS_DATASETS[network], strict=True)
        table.add(NAMES[network], "paper", *(_cell(value, f"{drop}%") for value, drop in drops))
        if not reproduction.has("tiny-imagenet", network):
            table.add("", "ours")
            continue
        attacked = [paper_trial(dataset, network) for _, dataset in published.TRANSFERS]
        table.add("", "ours, clean", *_clean(reproduction, attacked))
        _add_attacks(table, reproduction, transfer_trials(network), with_drop=True)
    return table


def baselines(reproduction: Reproduction) -> Table:
    note = (
        "Square and ZOO run at the paper's epsilon, 8 levels on CIFAR and 4 on Tiny ImageNet, with "
        "no floor on SSIM. Queries are counted at the target. The paper's figure for ZOO on Tiny "
        "ImageNet is above its own clean accuracy, and so may be from another model."
    )
    title = f"Table 4: against query attacks, on {REFERENCE}"
    table = Table("table-4", title, note, ("Attack, and its queries", "", *TITLES))
    table.add("Clean", "paper", *map(_cell, published.CLEAN[REFERENCE_NETWORK]))
    table.add("", "ours", *_clean(reproduction, REFERENCE_TRIALS))
    for attack, name in {"square": "Square, 1 query", "zoo": "ZOO, 1 query"}.items():
        trials = [one_query_trial(dataset, attack) for dataset in DATASETS]
        table.add(name, "paper", *map(_cell, published.BASELINES[attack]))
        table.add("", "ours", *_measured(reproduction, trials))
    printed = (_cell(accuracy, white_box=True) for accuracy in published.BASELINES["zqba"])
    table.add("ZQBA, 0 queries", "paper", *printed)
    _add_attacks(table, reproduction, REFERENCE_TRIALS)
    return table


def map_kinds(reproduction: Reproduction) -> Table:
    note = "A heat map is repeated over the three channels, and then treated as any other map."
    table = Table("table-5", f"Table 5: kinds of map, on {REFERENCE}", note, ("Maps", "", *TITLES))
    for kind, printed in published.MAP_KINDS.items():
        table.add(kind, "paper", *(_cell(a, f"{ssim:.2f}", white_box=True) for a, ssim in printed))
        trials = [trial.with_maps(kind) for trial in REFERENCE_TRIALS]
        _add_attacks(table, reproduction, trials, yardsticks=kind == "guided")
    return table


def selections(reproduction: Reproduction) -> Table:
    note = (
        "Most and least mean similarity for all three metrics. On CIFAR the paper's SSIM rows run "
        "opposite to its RMSE rows, so it may mean the metric's value."
    )
    title = f"Table 6: selecting the map, on {REFERENCE}"
    table = Table("table-6", title, note, ("Selection", "", *TITLES))
    for way, printed in published.SELECTIONS.items():
        table.add(way, "paper", *(_cell(a, f"{ssim:.2f}", white_box=True) for a, ssim in printed))
        trials = [replace(trial, select=way) for trial in REFERENCE_TRIALS]
        _add_attacks(table, reproduction, trials, yardsticks=way == "random")
    return table


def weights(reproduction: Reproduction) -> Table:
    note = (
        "With the budget off, as a mean over the three datasets. The paper prints no values for "
        "this figure, only that 0.4 is the largest weight with SSIM of 0.95."
    )
    header = "Network", "", *map(str, reproduction.profile.weights)
    table = Table("figure-3", "Figure 3: the weight of the map", note, header)
    for network in experiments.SWEPT_NETWORKS:
        if not all(reproduction.has(dataset, network) for dataset in DATASETS):
            table.add(NAMES[network], "ours")
            continue
        for attack in PAPER_ATTACKS:
            for line, noise in {attack: False, f"{attack}, noise maps": True}.items():
                points = experiments.weight_sweep(reproduction, network, attack, noise=noise)
                cells = (_cell(p.accuracy, f"{p.ssim:.3f}", white_box=not noise) for p in points)
                table.add(NAMES[network], line, *cells)
    return table


def queries_needed(reproduction: Reproduction) -> Table:
    profile = reproduction.profile
    square = {dataset: experiments.square_accuracies(reproduction, dataset) for dataset in DATASETS}

    def cell(dataset: str, attack: str) -> str:
        accuracy = experiments.rival_accuracy(reproduction, dataset, attack)
        needed = experiments.queries_to_match(square[dataset], accuracy)
        count = f"over {profile.queries}" if needed is None else needed
        return f"{count} ({accuracy:.1f}%)"

    note = (
        f"Queries an image until Square brings {REFERENCE} down to the accuracy in brackets, on "
        f"{profile.query_images:,} images. All attacks keep the default budget, and the "
        f"surrogate is {NAMES[experiments.RIVALS_SURROGATE]}."
    )
    title = "Not in the paper: the queries that Square needs to match each attack"
    table = Table("figure-queries", title, note, ("Attack", *TITLES))
    table.add("none", *(f"0 ({accuracies[0]:.1f}%)" for accuracies in square.values()))
    for attack in experiments.RIVALS:
        table.add(attack, *(cell(dataset, attack) for dataset in DATASETS))
    return table


TABLES = (
    *(clean_accuracy, across_networks, across_datasets, baselines, map_kinds, selections),
    *(weights, queries_needed),
)


def _add_attacks(
    table: Table,
    reproduction: Reproduction,
    trials: Sequence[Trial],
    *,
    yardsticks: bool = True,
    with_drop: bool = False,
) -> None:
    """Adds a row for each of the paper's attacks. The `yardsticks` are noise and zqba's default."""
    rows = {}
    for attack in PAPER_ATTACKS:
        rows[attack] = [trial.with_attack(attack) for trial in trials]
        if yardsticks:
            rows[f"{attack}, noise maps"] = [trial.with_maps(GAUSSIAN) for trial in rows[attack]]
    if yardsticks:
        rows["refined"] = [default_trial(trial.dataset, trial.target) for trial in trials]
    for name, row in rows.items():
        table.add("", name, *_measured(reproduction, row, with_drop))


def _measured(
    reproduction: Reproduction, trials: Sequence[Trial], with_drop: bool = False
) -> list[str]:
    def cell(found: Outcome) -> str:
        low, high = wilson_interval(found.right_after.count("1"), found.images)
        reach = max(100 * high - found.accuracy, found.accuracy - 100 * low)
        drop = f"{found.share_lost:.0%}, " if with_drop else ""
        text = f"{found.accuracy:.1f} ±{reach:.1f} ({drop}{found.ssim:.3f})"
        return text + WHITE_BOX * found.white_box

    return [cell(found) if found else NOT_RUN for found in _outcomes(reproduction, trials)]


def _clean(reproduction: Reproduction, trials: Sequence[Trial]) -> list[str]:
    found = _outcomes(reproduction, trials)
    return [f"{outcome.clean_accuracy:.1f}" if outcome else NOT_RUN for outcome in found]


def _outcomes(reproduction: Reproduction, trials: Sequence[Trial]) -> list[Outcome | None]:
    return [reproduction.measure(trial) if reproduction.covers(trial) else None for trial in trials]


def _cell(accuracy: float | None, remark: str = "", white_box: bool = False) -> str:
    if accuracy is None:
        return NOT_RUN
    text = f"{accuracy:.2f} ({remark})" if remark else f"{accuracy:.2f}"
    return text + WHITE_BOX if white_box else text
