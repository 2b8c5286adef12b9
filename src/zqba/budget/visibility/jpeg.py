"""Putting a JOD in terms that people know: the quality of a JPEG that is as visible."""

import io
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache

import numpy as np
import PIL.Image

from zqba.budget.visibility import jod
from zqba.core.batching import map_by_size
from zqba.core.images import PHOTO_SCALE, stack
from zqba.core.tensors import Floats, Raster

QUALITIES = 5, 10, 20, 30, 40, 50, 60, 70, 75, 80, 85, 90, 95, 100


class JpegScale:
    """Compares JODs with those of some images saved as JPEGs, with Pillow's usual settings.

    The first comparison measures each image at about four qualities. Later ones reuse those.
    """

    def __init__(self, rasters: Sequence[Raster]) -> None:
        self._rasters = rasters
        self.jod_at = cache(self._mean_jod)

    def quality_like(self, score: float) -> int:
        """Returns the one of `QUALITIES` whose mean JOD is nearest to `score`.

        So the first also stands for anything more visible, and the last for anything less.
        """
        above = bisect_left(QUALITIES, score, key=self.jod_at)
        neighbours = QUALITIES[max(above - 1, 0) : above + 1]
        return min(neighbours, key=lambda quality: abs(self.jod_at(quality) - score))

    def _mean_jod(self, quality: int) -> float:
        def scores(rows: list[int]) -> Floats:
            clean = [self._rasters[row] for row in rows]
            return jod(stack(clean), stack(as_jpeg(raster, quality) for raster in clean))

        return float(np.mean(map_by_size(self._rasters, lambda _: len(self._rasters), scores)))


def as_jpeg(raster: Raster, quality: int) -> Raster:
    """Returns the pixels that come back from saving the image as a JPEG."""
    # At half its resolution, a thumbnail's colour would make even the best quality look poor.
    options = {"subsampling": 0} if min(raster.shape[:2]) < PHOTO_SCALE / 2 else {}
    PIL.Image.fromarray(raster).save(file := io.BytesIO(), "JPEG", quality=quality, **options)
    return np.asarray(PIL.Image.open(file))
