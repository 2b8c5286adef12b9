"""Tables 1 and 2 of the paper on CIFAR-10 alone, with the claims about them. See docs/paper.md."""

from dataclasses import replace
from pathlib import Path

import typer

from zqba.app.paper.claims import claims
from zqba.app.paper.pages import write_table
from zqba.app.paper.profiles import PROFILES
from zqba.app.paper.reproduction import Reproduction
from zqba.app.paper.tables import across_networks, clean_accuracy
from zqba.app.paper.trials import Trial
from zqba.models.runtime import torch_settings

EPOCHS = {"mobilenetv2": 12, "efficientnet-b2": 6, "resnet18": 2, "resnet50": 1}
PROFILE = replace(
    PROFILES["cpu"],
    epochs={("cifar10", network): epochs for network, epochs in EPOCHS.items()},
    pretrained=("efficientnet-b2", "resnet18", "resnet50"),
)


class OnlyTable2(Reproduction):
    def covers(self, trial: Trial) -> bool:
        is_heat_map = trial.maps and trial.maps.kind not in ("guided", "gradient", "gaussian")
        is_elsewhere = is_heat_map or trial.queries or trial.select != "random"
        return not is_elsewhere and super().covers(trial)


@torch_settings()
def main(folder: Path, data: Path) -> None:
    """Writes the tables to FOLDER, which also keeps each finished step. DATA holds CIFAR-10."""
    reproduction = OnlyTable2(PROFILE, folder, data, seed=0, device=None)
    for make in (clean_accuracy, across_networks, claims):
        write_table(make(reproduction), PROFILE, folder)


if __name__ == "__main__":
    typer.run(main)
