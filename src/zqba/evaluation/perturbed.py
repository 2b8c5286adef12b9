"""What `perturb` returns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from zqba.core.errors import Skipped
from zqba.core.images import Entry, Label
from zqba.core.tensors import Raster


@dataclass(frozen=True, eq=False, slots=True)
class PerturbedImage:
    """One attacked image and how far it is from the clean one."""

    id: str
    label: Label | None
    ssim: float
    psnr: float
    linf: int
    # The pixels, or a folder and a name in it. A million `Path`s would take half a gigabyte.
    _held: Raster | tuple[Path, str] = field(repr=False)

    @property
    def path(self) -> Path | None:
        """Where it was written. Without an output folder it is held in memory."""
        return Path(*self._held) if isinstance(self._held, tuple) else None

    @property
    def pixels(self) -> Raster:
        """uint8 RGB, shaped (H, W, 3)."""
        if not isinstance(self._held, tuple):
            return self._held
        with PIL.Image.open(Path(*self._held)) as image:
            return np.array(image)


@dataclass(frozen=True)
class Perturbed:
    """The attacked images, in input order."""

    attack: str
    images: Sequence[PerturbedImage] = field(repr=False)
    skipped: Sequence[Skipped]


def perturbed_images(
    entries: Sequence[Entry], measures: Mapping[str, np.ndarray], held: Iterable[Any]
) -> list[PerturbedImage]:
    ids, labels, _ = zip(*entries, strict=True)
    figures = (measures[name].tolist() for name in ("ssim", "psnr", "linf"))
    return list(map(PerturbedImage, ids, labels, *figures, held))
