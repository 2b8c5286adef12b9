"""`zqba.perturb`"""

import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import torch

from zqba import defaults
from zqba.attacks.kit import Kit
from zqba.budget import Budget
from zqba.datasets import LabelsLike, Stream, open_images
from zqba.errors import InputError, Skipped
from zqba.evaluation.crafting import Crafted, Crafter
from zqba.images import Label
from zqba.models.devices import torch_settings
from zqba.models.running import Running
from zqba.models.sources import ModelLike
from zqba.outputs import IMAGE_FOLDER
from zqba.reports.image_folder import png_names, write_png
from zqba.tensors import Raster
from zqba.verbs.arming import BankLike, arm, bank_attack, one_or_more, open_bank


@dataclass(frozen=True, eq=False)
class PerturbedImage:
    """One attacked image and how far it is from the clean one."""

    id: str
    label: Label | None
    ssim: float
    psnr: float
    linf: int
    path: Path | None  # Where it was written. Without an output folder it is held in memory.
    _raster: Raster | None = field(repr=False)

    @property
    def pixels(self) -> Raster:
        """uint8 RGB, shaped (H, W, 3)."""
        if self.path is not None:
            with PIL.Image.open(self.path) as image:
                return np.array(image)
        assert self._raster is not None
        return self._raster


@dataclass(frozen=True)
class Perturbed:
    """The attacked images, in input order."""

    attack: str
    images: Sequence[PerturbedImage] = field(repr=False)
    skipped: Sequence[Skipped]


@torch_settings()
def perturb(
    images: Any,
    *,
    attack: str | None = None,
    bank: BankLike | None = None,
    surrogate: ModelLike | Sequence[ModelLike] | None = None,
    output: str | os.PathLike[str] | None = None,
    data: str | os.PathLike[str] | None = None,
    labels: LabelsLike | None = None,
    use_labels: bool = True,
    min_ssim: float = defaults.MIN_SSIM,
    max_linf: int = defaults.MAX_LINF,
    steps: int = defaults.REFINING_STEPS,
    weight: float = defaults.WEIGHT,
    select: defaults.Selection = "random",
    seed: int = 0,
    limit: int | None = None,
    batch_size: int | None = None,
    device: str | None = None,
    precision: defaults.Precision = "auto",
    progress: bool = True,
) -> Perturbed:
    """Attacks images without any target. Other arguments are those of `evaluate`.

    Args:
        images: A path, a name such as "cifar10:test", an array, a tensor, a list of images or
            an indexable dataset.
        attack: By default what the bank was made for, with "refined" for "learned" if there is
            a surrogate.
        output: The folder for PNGs and a manifest. Without it, the images stay in memory.
    """
    kit = Kit(Budget(min_ssim, max_linf), seed, weight, steps, open_bank(bank), select)
    surrogates = one_or_more(surrogate)
    made_for = bank_attack(kit.bank)
    name = attack or ("refined" if surrogates and made_for == "learned" else made_for)
    opened = open_images(images, labels, limit, use_labels=use_labels, data=data)
    (crafter,) = arm([name], kit, surrogates, opened, Running(device, batch_size, precision))
    stream = Stream(opened, "Perturbing", progress=progress)
    if output is None:
        perturbed = [
            _entry(crafted, None) for pictures in stream for crafted in crafter.craft(pictures)
        ]
    else:
        perturbed = _write(stream, crafter, Path(output).expanduser())
    return Perturbed(crafter.attack.name, perturbed, stream.skipped)


def _write(stream: Stream, crafter: Crafter, output: Path) -> list[PerturbedImage]:
    for source in stream.images.paths:
        if _overlap(source.resolve(), output.resolve()):
            raise InputError(f"{output} and {source} overlap. Give -o a folder apart from it.")
    names = png_names([entry.id for entry in stream.images.entries])
    perturbed = []
    with (
        IMAGE_FOLDER.staged(output) as staging,
        ThreadPoolExecutor(torch.get_num_threads()) as pool,
    ):
        writing: Iterator[None] = iter(())
        for pictures in stream:
            chunk = crafter.craft(pictures)
            list(writing)  # One chunk is encoded while the next is crafted, and no more.
            paths = [staging / names[picture.id] for picture in pictures]
            writing = pool.map(write_png, [crafted.picture for crafted in chunk], paths)
            perturbed += [_entry(crafted, output / names[crafted.picture.id]) for crafted in chunk]
        list(writing)
        manifest = {
            "source": stream.images.name,
            "attack": crafter.record(),
            "images": [_manifest_row(image, names[image.id]) for image in perturbed],
            "skipped": [asdict(skipped) for skipped in stream.skipped],
        }
        IMAGE_FOLDER.write_index(staging, manifest)
    return perturbed


def _overlap(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)


def _entry(crafted: Crafted, path: Path | None) -> PerturbedImage:
    picture, measures = crafted.picture, (crafted.ssim, crafted.psnr, crafted.linf)
    return PerturbedImage(
        picture.id, picture.label, *measures, path, None if path else picture.raster
    )


def _manifest_row(image: PerturbedImage, file: str) -> dict[str, object]:
    return {
        "id": image.id,
        "file": file,
        "label": image.label and asdict(image.label),
        "ssim": image.ssim,
        "psnr": image.psnr if math.isfinite(image.psnr) else None,
        "linf": image.linf,
    }
