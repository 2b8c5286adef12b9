"""`zqba.perturb`"""

import math
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from functools import partial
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
from zqba.evaluation.crafting import Crafter, measures_of
from zqba.images import Label, Picture
from zqba.journal import UNFINISHED, Arrays, kept, resumable
from zqba.models.devices import torch_settings
from zqba.models.running import Running
from zqba.models.sources import ModelLike
from zqba.outputs import IMAGE_FOLDER
from zqba.reports.image_folder import png_names, write_png
from zqba.tensors import Raster
from zqba.verbs.arming import BankLike, arm, bank_attack, defences_named, one_or_more, open_bank
from zqba.verbs.jobs import job, recorded


@dataclass(frozen=True, eq=False)
class PerturbedImage:
    """One attacked image and how far it is from the clean one."""

    id: str
    label: Label | None
    ssim: float
    psnr: float
    linf: int
    path: Path | None  # Where it was written. Without an output folder it is held in memory.
    _raster: Raster | None = field(default=None, repr=False)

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
    defence: str | Sequence[str] | None = None,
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
        defence: For "refined", one such as "jpeg:75" or a list, to take its gradients through.
        output: The folder for PNGs and a manifest. Without it, the images stay in memory.
    """
    arguments = recorded(locals())
    kit = Kit(Budget(min_ssim, max_linf), seed, weight, steps, open_bank(bank), select)
    kit = replace(kit, defences=defences_named(defence))
    surrogates = one_or_more(surrogate)
    made_for = bank_attack(kit.bank)
    name = attack or ("refined" if surrogates and made_for == "learned" else made_for)
    opened = open_images(images, labels, limit, use_labels=use_labels, data=data)
    (crafter,) = arm([name], kit, surrogates, opened, Running(device, batch_size, precision))
    if kit.defences and not crafter.attack.needs_surrogate:
        raise InputError(
            f"{name} does not adapt to a defence. Use --attack refined, or learn a bank with "
            "`zqba bank --maps learned --defence`."
        )
    stream = Stream(opened, "Perturbing", progress=progress)
    if output is None:
        crafted = (image for pictures in stream for image in crafter.craft(pictures))
        perturbed = [
            PerturbedImage(
                c.picture.id, c.picture.label, c.ssim, c.psnr, c.linf, None, c.picture.raster
            )
            for c in crafted
        ]
    else:
        described = job(arguments, opened, attacks=crafter.record())
        perturbed = _write(stream, crafter, Path(output).expanduser(), described)
    return Perturbed(crafter.attack.name, perturbed, stream.skipped)


def _write(
    stream: Stream, crafter: Crafter, output: Path, described: Mapping[str, object]
) -> list[PerturbedImage]:
    for source in stream.images.paths:
        if _overlap(source.resolve(), output.resolve()):
            raise InputError(f"{output} and {source} overlap. Give -o a folder apart from it.")
    IMAGE_FOLDER.replaceable_files(output)
    names = png_names([entry.id for entry in stream.images.entries])
    perturbed = []
    with resumable(output / UNFINISHED, described) as staging:
        for pictures in stream:
            paths = [staging / names[picture.id] for picture in pictures]
            write = partial(_write_chunk, crafter, pictures, paths)
            written = kept("files", write, partial(_are_whole, paths))
            measures = (written[name].tolist() for name in ("ssim", "psnr", "linf"))
            for picture, ssim, psnr, linf in zip(pictures, *measures, strict=True):
                path = output / names[picture.id]
                perturbed.append(PerturbedImage(picture.id, picture.label, ssim, psnr, linf, path))
        # An image that was written before a stop may have become unreadable since.
        for skipped in stream.skipped:
            (staging / names[skipped.id]).unlink(missing_ok=True)
        manifest = {
            "source": stream.images.name,
            "attack": crafter.record(),
            "images": [_manifest_row(image, names[image.id]) for image in perturbed],
            "skipped": [asdict(skipped) for skipped in stream.skipped],
        }
        IMAGE_FOLDER.write_index(staging, manifest)
        IMAGE_FOLDER.publish(staging, output)
    return perturbed


def _write_chunk(crafter: Crafter, pictures: Sequence[Picture], paths: Sequence[Path]) -> Arrays:
    crafted = crafter.craft(pictures)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(write_png, [image.picture for image in crafted], paths))
    return measures_of(crafted) | {"bytes": np.array([path.stat().st_size for path in paths])}


def _are_whole(paths: Sequence[Path], written: Arrays) -> bool:
    sizes = [path.stat().st_size if path.exists() else -1 for path in paths]
    return np.array_equal(sizes, written["bytes"])


def _overlap(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)


def _manifest_row(image: PerturbedImage, file: str) -> dict[str, object]:
    return {
        "id": image.id,
        "file": file,
        "label": image.label and asdict(image.label),
        "ssim": image.ssim,
        "psnr": image.psnr if math.isfinite(image.psnr) else None,
        "linf": image.linf,
    }
