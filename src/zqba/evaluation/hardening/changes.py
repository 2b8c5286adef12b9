"""The changes that a model is hardened against, which are made once and added to many images."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from zqba.core.images import Picture
from zqba.core.resuming import Arrays
from zqba.core.storage.disk_array import DiskArray
from zqba.data import Stream
from zqba.data.streaming import shards_on
from zqba.evaluation.adversary import Adversary
from zqba.evaluation.hardening.task import HardeningTask


def collect_changes(task: HardeningTask, adversaries: Sequence[Adversary]) -> NDArray[np.int8]:
    """Runs every attack on some training images, and returns its changes as the model sees them."""
    images = task.images_at(task.examples.training).sample(task.effort.attacked_images)
    frame, journal = task.frame, task.journal

    def changes_to(pictures: Sequence[Picture]) -> Arrays:
        clean = np.stack([frame(picture.raster) for picture in pictures]).astype(np.int16)
        attacked = [
            [frame(picture.raster) for picture in adversary.perturb(pictures).pictures]
            for adversary in adversaries
        ]
        levels = (np.stack(attacked, axis=1) - clean[:, None]).clip(-127, 127).astype(np.int8)
        return {"levels": levels.reshape(-1, *clean.shape[1:])}

    stream = Stream(
        images, "Attacking", progress=task.progress, sizes=shards_on(task.original.device)
    )
    with DiskArray() as on_disk:
        for chunk in stream.map(changes_to):
            on_disk.extend(journal.cached(f"changes {chunk.key}", chunk.compute)["levels"])
        return on_disk.stacked()
