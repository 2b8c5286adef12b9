"""Makes the two learned banks that come inside the package. docs/attacks.md names their sources."""

from dataclasses import replace
from pathlib import Path

import cifar_networks
import numpy as np
import PIL.Image
import typer
from cifar_training import trained
from image_sets import read

import zqba
from zqba.core.images import Label

PACKAGE = Path(__file__).parents[1] / "src" / "zqba" / "attacks" / "banks"

app = typer.Typer(add_completion=False)


@app.command()
def photos(fit: Path) -> None:
    """FIT has one ImageNet photo for each of 800 classes."""
    surrogates = ["timm:resnet18.a1_in1k", "timm:convnext_atto.d2_in1k"]
    colour = zqba.bank(fit, surrogates, maps="learned")
    greyed = [np.asarray(PIL.Image.fromarray(raster).convert("L")) for raster in read(fit).rasters]
    (grey,) = zqba.bank(greyed, surrogates, maps="learned").maps
    grey_map = grey.mean(dim=0).expand_as(grey).contiguous()
    zqba.save_bank(replace(colour, grey_map=grey_map), PACKAGE / "photos.safetensors")


@app.command()
def thumbnails(fit: Path, train: Path, cache: Path) -> None:
    """FIT has 10,000 CIFAR-10 training images, TRAIN all 50,000. CACHE keeps the network."""
    surrogate = zqba.Model(trained(cifar_networks.resnet9, train, cache), name="CIFAR-10 ResNet-9")
    bank = zqba.bank(fit, surrogate, maps="learned")
    # By number, any dataset's class 3 would be taken for CIFAR-10's cats.
    named = [label and Label(label.name) for label in bank.labels]
    zqba.save_bank(replace(bank, labels=named), PACKAGE / "thumbnails.safetensors")


if __name__ == "__main__":
    app()
