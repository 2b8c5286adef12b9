"""The changes that a model is hardened against, which are made once and added to many images."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from zqba.core.images import Picture
from zqba.core.resuming import Arrays, Journal
from zqba.core.storage.disk_array import DiskArray
from zqba.core.tensors import Raster
from zqba.data import Images, Stream
from zqba.data.streaming import SHARDS_WITH_MODEL
from zqba.evaluation.adversary import Adversary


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
