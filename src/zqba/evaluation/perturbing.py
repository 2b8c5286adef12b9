"""The work of `perturb` on one chunk of images, and what `perturb` returns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from zqba.core.batching import on_all_cores
from zqba.core.errors import Skipped
from zqba.core.images import Entry, Label, Picture
from zqba.core.resuming import Arrays
from zqba.core.tensors import Raster
from zqba.data.collection import Unreadable
from zqba.data.decoding import decode
from zqba.data.encoding import encode_png
from zqba.data.streaming import Chunk, Stream
from zqba.evaluation.adversary import Adversary
from zqba.models.identity import Identity

Outputs = tuple[Arrays, Sequence[Any]]  # A chunk's measures, and its rasters or PNGs.


@dataclass(frozen=True, eq=False, slots=True)
class PerturbedImage:
    """One attacked image and how far it is from the clean one."""

    id: str
    label: Label | None
    ssim: float
    psnr: float
    linf: int
    jod: float | None  # Measured only if the budget bounds it.
    # The pixels, or a folder and a name in it. A million `Path`s would take half a gigabyte.
    _held: Raster | tuple[Path, str] = field(repr=False)

    @property
    def path(self) -> Path | None:
        """Where it was written. Without an output folder it is held in memory."""
        return Path(*self._held) if isinstance(self._held, tuple) else None

    @property
    def pixels(self) -> Raster:
        """What a model sees: uint8 RGB, shaped (H, W, 3), whichever kind of file it is."""
        if not isinstance(self._held, tuple):
            return self._held
        if isinstance(found := decode(Path(*self._held), None), Unreadable):
            raise OSError(f"{self.path}: {found}")
        return found.raster.copy()


@dataclass(frozen=True)
class Perturbed:
    """What `perturb` did.

    Attributes:
        attack: The name of the attack that ran.
        images: In input order, each with its `id`, `label`, `pixels`, `path`, `ssim`, `psnr` and
            `linf`, and its `jod` if the budget bounds that.
        skipped: The `id` of each image that could not be read, with the `reason`.

    Example:
        >>> zqba.perturb("photos").images[0].pixels.dtype
        dtype('uint8')
    """

    attack: str
    images: Sequence[PerturbedImage] = field(repr=False)
    skipped: Sequence[Skipped]


@dataclass(frozen=True)
class Perturber:
    """Attacks a chunk, and returns its measures with each image as a raster or a PNG."""

    adversary: Adversary
    as_png: bool

    @property
    def identities(self) -> list[Identity]:
        return self.adversary.identities

    def chunks(self, stream: Stream) -> Iterator[Chunk[Outputs]]:
        """Yields the stream's chunks. Models and costly limits use every core on a single one."""
        config = self.adversary.config
        is_slow = config.surrogates or config.budget.is_costly
        return stream.map(self, parallel=not is_slow)

    def __call__(self, pictures: Sequence[Picture]) -> Outputs:
        attacked, measures = self.adversary.perturb(pictures)
        rasters = [picture.raster for picture in attacked]
        if not self.as_png:
            return measures, rasters
        pairs = list(zip(pictures, rasters, strict=True))
        return measures, on_all_cores(lambda pair: encode_png(*pair), pairs)


def perturbed_images(
    entries: Sequence[Entry], measures: Mapping[str, np.ndarray], held: Iterable[Any]
) -> list[PerturbedImage]:
    ids, labels, _ = zip(*entries, strict=True)
    figures = (measures[name].tolist() for name in ("ssim", "psnr", "linf"))
    jods = measures["jod"].tolist() if "jod" in measures else repeat(None)
    return list(map(PerturbedImage, ids, labels, *figures, jods, held, strict=False))
