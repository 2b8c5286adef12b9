"""Tables 1 to 6, and the figures' numbers. A cell is accuracy in %, with mean SSIM in brackets."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch

from zqba.app.paper import experiments, published
from zqba.app.paper.reproduction import Reproduction
from zqba.app.paper.trials import (
    GAUSSIAN,
    PAPER_ATTACKS,
    REFERENCE_NETWORK,
    Outcome,
    Trial,
    one_query_trial,
    paper_trial,
    transfer_trials,
)
from zqba.data.sources.named import DATASETS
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
        "MobileNetV2 and EfficientNet-B2, as the released code does."
    )
    header = "Target", "", "Clean", "Noise maps", *NAMES.values()
    table = Table("table-2", "Table 2: maps from other networks", note, header)
    for column, dataset in enumerate(DATASETS):
        for target, printed in published.ACROSS_NETWORKS[dataset].items():
            name, clean = f"{TITLES[column]}, {NAMES[target]}", published.CLEAN[target][column]
            cells = (_cell(a, white_box=s == target) for s, a in zip(NAMES, printed, strict=True))
            table.add(name, "paper", _cell(clean), "", *cells)
            if not reproduction.has(dataset, target):
                table.add("", "ours")
                continue
            for attack in PAPER_ATTACKS:
                trials = {s: paper_trial(dataset, target, s).with_attack(attack) for s in NAMES}
                own = trials[target]
                measured = _measured(reproduction, [own.with_maps(GAUSSIAN), *trials.values()])
                table.add("", attack, *_clean(reproduction, [own]), *measured)
    return table


def across_datasets(reproduction: Reproduction) -> Table:
    note = (
        "Maps come from the same architecture, trained on the first dataset, and are resized to "
        "the second. Noise maps are resized in the same way."
    )
    transfers = (" → ".join(DATASETS[name].title for name in pair) for pair in published.TRANSFERS)
    table = Table("table-3", "Table 3: maps from other datasets", note, ("Network", "", *transfers))
    for network, printed in published.ACROSS_DATASETS.items():
        table.add(NAMES[network], "paper", *map(_cell, printed))
        if not reproduction.has("tiny-imagenet", network):
            table.add("", "ours")
            continue
        attacked = [paper_trial(dataset, network) for _, dataset in published.TRANSFERS]
        table.add("", "ours, clean", *_clean(reproduction, attacked))
        _add_attacks(table, reproduction, transfer_trials(network))
    return table


def baselines(reproduction: Reproduction) -> Table:
    note = (
        "Square and ZOO run at the paper's epsilon, 8 levels on CIFAR and 4 on Tiny ImageNet, with "
        "no floor on SSIM. Queries are counted at the target. The paper's figure for ZOO on Tiny "
        "ImageNet is above its own clean accuracy, and so may be from another model."
    )
    title = f"Table 4: against query attacks, on {REFERENCE}"
    table = Table("table-4", title, note, ("Attack", "", *TITLES))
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
        _add_attacks(table, reproduction, trials, noise=kind == "guided")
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
        _add_attacks(table, reproduction, trials, noise=way == "random")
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
    table: Table, reproduction: Reproduction, trials: Sequence[Trial], *, noise: bool = True
) -> None:
    """Adds a row for each of the paper's attacks, followed by its control with `noise` maps."""
    for attack in PAPER_ATTACKS:
        own = [trial.with_attack(attack) for trial in trials]
        table.add("", attack, *_measured(reproduction, own))
        if noise:
            controls = [trial.with_maps(GAUSSIAN) for trial in own]
            table.add("", f"{attack}, noise maps", *_measured(reproduction, controls))


def _measured(reproduction: Reproduction, trials: Sequence[Trial]) -> list[str]:
    found = _outcomes(reproduction, trials)
    return [_cell(o.accuracy, f"{o.ssim:.3f}", o.white_box) if o else NOT_RUN for o in found]


def _clean(reproduction: Reproduction, trials: Sequence[Trial]) -> list[str]:
    found = _outcomes(reproduction, trials)
    return [_cell(outcome.clean_accuracy) if outcome else NOT_RUN for outcome in found]


def _outcomes(reproduction: Reproduction, trials: Sequence[Trial]) -> list[Outcome | None]:
    return [reproduction.measure(trial) if reproduction.covers(trial) else None for trial in trials]


def _cell(accuracy: float | None, ssim: str = "", white_box: bool = False) -> str:
    if accuracy is None:
        return NOT_RUN
    text = f"{accuracy:.2f} ({ssim})" if ssim else f"{accuracy:.2f}"
    return text + WHITE_BOX if white_box else text
