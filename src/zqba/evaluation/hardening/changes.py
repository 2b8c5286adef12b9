"""The changes that a model is hardened against, which are made once and added to many images.

A change that carries over between networks works largely through features of its own. Added to
other images, it teaches a model to ignore those, and cannot give an image's label away.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from zqba.core.images import Picture
from zqba.core.resuming import Arrays, Journal
from zqba.core.storage.disk_array import DiskArray
from zqba.core.tensors import Pixels, Raster, Rows
from zqba.data import Images, Stream
from zqba.data.streaming import SHARDS_WITH_MODEL
from zqba.evaluation.adversary import Adversary

CLEAN_SHARE = 0.3
OWN_SHARE = 0.5
STRENGTHS = 0.7, 1.4
NEGATE = False


@dataclass(frozen=True)
class Changes:
    levels: NDArray[np.int8]  # (N, H, W, 3), at the size of the model's input.
    own: np.ndarray  # For each example and attack, the row of its change, or -1.

    def add_to(self, pixels: Pixels, rows: Rows, random: np.random.Generator) -> Pixels:
        """Adds a change to most of the images, at a strength around that of the budget."""
        count = len(rows)
        own = self.own[rows, random.integers(self.own.shape[1], size=count)]
        is_own = (own >= 0) & (random.random(count) < OWN_SHARE)
        chosen = np.where(is_own, own, random.integers(len(self.levels), size=count))
        strengths = random.uniform(*STRENGTHS, count) * (random.random(count) >= CLEAN_SHARE)
        if NEGATE:
            strengths *= np.where(is_own, 1, random.choice([-1, 1], count))
        changes = torch.from_numpy(self.levels[chosen]).to(pixels.device).permute(0, 3, 1, 2)
        scaled = changes * torch.from_numpy(strengths).float().to(pixels.device).view(-1, 1, 1, 1)
        return scaled.add_(pixels).round_().clamp_(0, 255).byte()


def collect_changes(
    adversaries: Sequence[Adversary],
    images: Images,
    frame: Callable[[Raster], Raster],
    journal: Journal,
    *,
    progress: bool,
) -> NDArray[np.int8]:
    """Runs every attack on the images, and returns its changes as the model would see them."""

    def changes_to(pictures: Sequence[Picture]) -> Arrays:
        clean = np.stack([frame(picture.raster) for picture in pictures]).astype(np.int16)
        attacked = [
            [frame(picture.raster) for picture in adversary.perturb(pictures).pictures]
            for adversary in adversaries
        ]
        levels = (np.stack(attacked, axis=1) - clean[:, None]).clip(-127, 127).astype(np.int8)
        return {"levels": levels.reshape(-1, *clean.shape[1:])}

    stream = Stream(images, "Attacking", progress=progress, sizes=SHARDS_WITH_MODEL)
    with DiskArray() as on_disk:
        for chunk in stream.map(changes_to):
            on_disk.extend(journal.cached(f"changes {chunk.key}", chunk.compute)["levels"])
        return on_disk.stacked()
