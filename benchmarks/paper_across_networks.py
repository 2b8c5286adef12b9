"""Tables 1 and 2 of the paper on CIFAR alone, with the claims about them. See docs/paper.md."""

from dataclasses import replace
from pathlib import Path

import typer

from zqba.app.paper.claims import claims
from zqba.app.paper.pages import write_table
from zqba.app.paper.profiles import PROFILES
from zqba.app.paper.reproduction import Reproduction
from zqba.app.paper.tables import across_networks, clean_accuracy
from zqba.app.paper.trials import GAUSSIAN, Trial
from zqba.models.runtime import torch_settings

EPOCHS = {
    ("cifar10", "mobilenetv2"): 12,
    ("cifar10", "efficientnet-b2"): 6,
    ("cifar10", "resnet18"): 2,
    ("cifar10", "resnet50"): 1,
    ("cifar100", "mobilenetv2"): 12,
    ("cifar100", "efficientnet-b2"): 4,
    ("cifar100", "resnet18"): 2,
}
PRETRAINED = "efficientnet-b2", "resnet18", "resnet50"
PROFILE = replace(PROFILES["cpu"], epochs=EPOCHS, pretrained=PRETRAINED)


class OnlyTable2(Reproduction):
    def covers(self, trial: Trial) -> bool:
        is_heat_map = trial.maps and trial.maps.kind not in ("guided", "gradient", GAUSSIAN)
        is_elsewhere = is_heat_map or trial.queries or trial.select != "random"
        return not is_elsewhere and super().covers(trial)


@torch_settings()
def main(folder: Path, data: Path) -> None:
    """Writes the tables to FOLDER, which also keeps each finished step. DATA holds both sets."""
    reproduction = OnlyTable2(PROFILE, folder, data, seed=0, device=None)
    for make in (clean_accuracy, across_networks, claims):
        write_table(make(reproduction), PROFILE, folder)


if __name__ == "__main__":
    typer.run(main)
