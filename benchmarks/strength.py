"""Success rates at the default budget, on targets that no attack has seen. See docs/results.md."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated
from unittest import mock

import cifar_networks
import numpy as np
import typer
from cifar_training import trained
from image_sets import ImageSet, brain_slices, group_of, read
from strength_table import Table, percentages
from strength_targets import PRETRAINED, adapted, binary, coarse, fine_tune, fit_head
from targeted_table import TargetedTable
from timing import print_heading, print_row
from timm.data import ImageNetInfo

import zqba
from zqba.core import defaults
from zqba.core.images import Batch
from zqba.models.runtime import torch_settings

RESNET_18 = "timm:resnet18.a1_in1k"
RARE_CLASSES = "hat", "skirt", "dress"  # The three with the fewest test images.

Cache = Annotated[Path, typer.Option(help="A folder that keeps the targets once they are fitted.")]
Limit = Annotated[int | None, typer.Option(help="Attack only so many images.")]
Only = Annotated[list[str] | None, typer.Option(help="Run only these rows.")]

app = typer.Typer(add_completion=False)


def fill(table: Table, *, di_fgsm: int, bsr: int) -> None:
    """The rows that every set has. The library's attacks are slow, and get only so many images."""
    table.ours("refined", attack="refined")
    table.ours("learned", attack="learned")
    table.worst_case("refined", "learned")
    table.ours("noise", di_fgsm, attack="noise")
    table.theirs("DI-FGSM", di_fgsm)
    table.theirs("BSR", bsr)


def with_new_heads(train: ImageSet, cache: Path) -> Mapping[str, zqba.Model]:
    return {
        title: adapted(name, fit_head, train, cache / f"{title}.safetensors")
        for title, name in PRETRAINED.items()
    }


def clothing_targets(folder: Path, cache: Path) -> Mapping[str, zqba.Model]:
    train, file = read(folder / "train"), cache / "clothing" / "fine-tuned.safetensors"
    fine_tuned = adapted(PRETRAINED["EfficientNet-B0"], fine_tune, train, file)
    return {**with_new_heads(train, cache / "clothing"), "Fine-tuned B0": fine_tuned}


@app.command()
@torch_settings()
def clothing(folder: Path, cache: Cache, limit: Limit = None, only: Only = None) -> None:
    """FOLDER holds `train` and `test`, each with a folder for each class."""
    targets = clothing_targets(folder, cache)
    table = Table(read(folder / "test"), targets, RESNET_18, limit, only)
    fill(table, di_fgsm=64, bsr=16)
    table.ours("refined, no labels", 100, attack="refined", use_labels=False)
    table.ours("refined, ResNet-18 alone", 64, surrogate=RESNET_18)


@app.command()
@torch_settings()
def toward(folder: Path, cache: Cache, per_class: int = 8) -> None:
    """Clothing, with `--toward` each class in turn. FOLDER is that of `clothing`."""
    table = TargetedTable(read(folder / "test"), clothing_targets(folder, cache), per_class)
    count = len(table.surrogates)
    passes = defaults.AUTO_PASSES // count * count * defaults.TARGETED_EFFORT
    table.ours("refined", passes)
    table.di_fgsm("Targeted DI-FGSM on our surrogates", passes)
    table.ours("noise")


@app.command()
@torch_settings()
def misses(folder: Path, cache: Cache) -> None:
    """Binary models for each rare class of clothing in turn, attacked with `--from` that class."""
    train, test = read(folder / "train"), read(folder / "test")
    networks, counts = clothing_targets(folder, cache), defaultdict(list)
    for rare in RARE_CLASSES:
        targets = [
            replace(binary(model, train, rare, cache / f"{title} features.safetensors"), name=title)
            for title, model in networks.items()
        ]
        labels = [label if label == rare else "other" for label in test.labels]
        run = zqba.evaluate(test.rasters, targets, labels=labels, from_class=rare, progress=False)
        for found in run.results:
            caught = round(found.clean_accuracy * found.images)
            counts[found.attack, found.target].append(((found.success_rate or 0) * caught, caught))
    print_heading("Attack", *networks, "Mean")
    print_row("*Caught when clean*", *(sum(n for _, n in counts["noise", t]) for t in networks), "")
    for attack in ("refined", "learned", "noise"):
        missed, caught = np.sum([counts[attack, title] for title in networks], axis=1).T
        print_row(f"`{attack}`", *percentages(missed / caught))


@app.command()
@torch_settings()
def grey(scan: Path, cache: Cache, limit: Limit = None, only: Only = None) -> None:
    """SCAN is MRIcron's `ch2.nii.gz`."""
    targets = with_new_heads(brain_slices(scan, 360, seed=1), cache / "grey")
    table = Table(brain_slices(scan, 96, seed=2), targets, RESNET_18, limit, only)
    fill(table, di_fgsm=48, bsr=8)
    with mock.patch.object(Batch, "grey_rows", np.empty(0, int)):
        table.ours("refined, free to tint", attack="refined")
        table.ours("learned, free to tint", attack="learned")


@app.command()
@torch_settings()
def photos(folder: Path, limit: Limit = None, only: Only = None) -> None:
    """FOLDER holds `fit` and `test`, each with a folder for each WordNet id."""
    table = Table(read(folder / "test"), PRETRAINED, RESNET_18, limit, only)
    fill(table, di_fgsm=64, bsr=16)
    if not only or "zqba" in only:
        table.ours("zqba", 100, bank=zqba.bank(folder / "fit", RESNET_18))


@app.command("coarse")
@torch_settings()
def coarse_classes(folder: Path, limit: Limit = None, only: Only = None) -> None:
    """The photos in six groups. FOLDER is that of `photos`."""
    (rasters, wordnet_ids), known = read(folder / "test"), ImageNetInfo().label_names()
    images = ImageSet(rasters, [group_of(known.index(name)) for name in wordnet_ids])
    targets = {title: coarse(name) for title, name in PRETRAINED.items()}
    fill(Table(images, targets, RESNET_18, limit, only), di_fgsm=64, bsr=16)


@app.command()
@torch_settings()
def cifar(folder: Path, cache: Cache, limit: Limit = None, only: Only = None) -> None:
    """FOLDER holds all of CIFAR-10 as `train` and `test`, each with a folder for each class."""
    images = read(folder / "test", side=None, limit=2000)
    builders = {"VGG": cifar_networks.vgg, "ResNet-14": cifar_networks.resnet14}
    targets = {
        title: zqba.Model(trained(build, folder / "train", cache), classes=images.classes)
        for title, build in builders.items()
    }
    table = Table(images, targets, RESNET_18, limit, only)
    fill(table, di_fgsm=128, bsr=16)


if __name__ == "__main__":
    app()
