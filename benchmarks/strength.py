"""Success rates at the default budget: zqba's attacks beside torchattack's. See docs/results.md."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean
from typing import Annotated

import cifar_networks
import torch
import typer
from cifar_training import trained
from library_attacks import LIBRARY, library_attacks
from timing import print_heading, print_row

import zqba
from zqba.attacks.kit import Kit
from zqba.budget import Budget
from zqba.datasets import Images, Stream, first_picture, open_images, readable_pictures
from zqba.evaluation.crafting import Crafted, Crafter
from zqba.evaluation.plan import Plan
from zqba.evaluation.rounds import Round
from zqba.evaluation.scoring import score
from zqba.images import Picture
from zqba.models.classes import match_labels
from zqba.models.devices import torch_settings
from zqba.models.running import Running
from zqba.models.sources import load_model
from zqba.models.surrogate import Surrogate
from zqba.models.target import Target
from zqba.verbs.arming import arm

PHOTO_TARGETS = {
    "ResNet-50": "timm:resnet50.a1_in1k",
    "MobileNetV2": "timm:mobilenetv2_100.ra_in1k",
    "EfficientNet-B0": "timm:efficientnet_b0.ra_in1k",
    "ViT-Tiny": "timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k",
}
Only = Annotated[list[str] | None, typer.Option(help="Run only these rows.")]

app = typer.Typer(add_completion=False)


@dataclass
class Table:
    """Prints a row for each attack, with the surrogate passes that it was seen to spend."""

    images: Images
    surrogate: zqba.Model
    models: dict[str, zqba.Model | str]
    only: Sequence[str] | None
    passes: int = 0

    def __post_init__(self) -> None:
        self.sample, self.labels = first_picture(self.images).raster, self.images.classes()
        targets = [Target(model, self.sample, Running()) for model in self.models.values()]
        self.targets = {t: match_labels(self.labels, t.model, t.outputs) for t in targets}
        self.surrogate.network.register_forward_pre_hook(self._count)
        print_heading("Attack", "Passes", *self.models, "Mean", "PSNR")

    def wants(self, row: str) -> bool:
        return not self.only or row in self.only

    def ours(self, attack: str, row: str = "", *, labelled: bool = True, **kit: object) -> None:
        if not self.wants(row or attack):
            return
        (crafter,) = arm([attack], Kit(Budget(), **kit), [self.surrogate], self.images, Running())
        if not labelled:
            crafter = Blindfolded(crafter.attack, crafter.kit)
        self._print([crafter], [row or attack])

    def theirs(self, levels: int) -> None:
        surrogate = Surrogate(self.surrogate, self.sample, Running())
        outputs = match_labels(self.labels, surrogate.model, surrogate.outputs)
        for name in filter(self.wants, LIBRARY):
            torch.manual_seed(0)
            random.seed(0)
            attacks = library_attacks(name, surrogate, outputs, levels)
            crafters = [
                Crafter(attack, Kit(Budget(), surrogates={surrogate: outputs}))
                for attack in attacks
            ]
            self._print(crafters, [attack.name for attack in attacks])

    def _print(self, crafters: Sequence[Crafter], rows: Sequence[str]) -> None:
        self.passes = 0
        rounds = [Round(crafter, list(self.targets)) for crafter in crafters]
        run = score(Stream(self.images), Plan(self.targets, rounds))
        for crafter, row in zip(crafters, rows, strict=True):
            results = [result for result in run.results if result.attack == crafter.attack.name]
            rates = [100 * result.success_rate for result in results]
            figures = (f"{figure:.1f}" for figure in (*rates, mean(rates), results[0].psnr_mean))
            print_row(row, round(self.passes / len(self.images)), *figures)
        accuracies = ", ".join(f"{result.clean_accuracy:.1%}" for result in results)
        typer.echo(f"Clean accuracy: {accuracies}", err=True)

    def _count(self, _network: object, inputs: tuple[torch.Tensor]) -> None:
        self.passes += len(inputs[0])


class Blindfolded(Crafter):
    """Crafts without labels, on images that are still scored against them."""

    def craft(self, pictures: Sequence[Picture]) -> list[Crafted]:
        return super().craft([replace(picture, label=None) for picture in pictures])


@app.command()
@torch_settings()
def photos(folder: Path, side: int = 256, limit: int | None = None, only: Only = None) -> None:
    """FOLDER holds `fit` and `test`, each with a folder for each WordNet id."""
    framing = zqba.Preprocessing(resize=side, crop=side, interpolation="bicubic")
    pictures = list(readable_pictures(open_images(folder / "test", limit=limit)))
    rasters = [framing.frame(picture.raster) for picture in pictures]
    images = open_images(rasters, [picture.label.name for picture in pictures])
    table = Table(images, load_model("timm:resnet18.a1_in1k"), PHOTO_TARGETS, only)
    for attack in ("refined", "learned", "noise", "checkerboard"):
        table.ours(attack)
    if table.wants("zqba"):
        table.ours("zqba", bank=zqba.bank(folder / "fit", table.surrogate, progress=False))
    table.theirs(levels=4)


@app.command()
@torch_settings()
def cifar(
    fit: Annotated[Path, typer.Argument(help="Training images to make the banks from.")],
    test: Path,
    train: Annotated[Path, typer.Option(help="The 50,000 training images, for the networks.")],
    cache: Annotated[Path, typer.Option(help="A folder that keeps networks and the bank.")],
    limit: int = 2000,
    only: Only = None,
) -> None:
    """Trains a surrogate and two targets, unless they are in the cache."""
    surrogate = zqba.Model(trained(cifar_networks.resnet9, train, cache))
    targets = {
        "VGG": zqba.Model(trained(cifar_networks.vgg, train, cache)),
        "ResNet-14": zqba.Model(trained(cifar_networks.resnet14, train, cache)),
    }
    if not (cache / "learned.safetensors").exists():
        zqba.bank(fit, surrogate, maps="learned", output=cache / "learned.safetensors")
    learned = zqba.load_bank(cache / "learned.safetensors")
    table = Table(open_images(test, limit=limit), surrogate, targets, only)
    table.ours("refined", bank=learned)
    table.ours("refined", "refined, 3 steps", bank=learned, steps=3)
    table.ours("learned", bank=learned)
    table.ours("learned", "learned, no labels", labelled=False, bank=learned)
    table.ours("noise")
    table.ours("checkerboard")
    if table.wants("zqba"):
        table.ours("zqba", bank=zqba.bank(fit, surrogate, progress=False))
    table.theirs(levels=6)


if __name__ == "__main__":
    app()
