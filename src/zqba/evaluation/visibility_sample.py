"""The few images on which a run measures visibility, which is too slow to measure on them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from zqba.budget.visibility import jod
from zqba.budget.visibility.jpeg import JpegScale
from zqba.core.images import LARGEST_THUMBNAIL, Picture, stack
from zqba.core.tensors import Floats
from zqba.data import Images, readable_pictures, usual_side

LEAST_IMAGES, MOST_IMAGES = 2, 32
# One image in so many is measured, which keeps the measuring to a small part of a run's time.
WITH_SURROGATES, WITHOUT_SURROGATES = 8, 64
THUMBNAILS_WITHOUT_SURROGATES = 1024  # They are quick to attack, but are enlarged to be measured.
PER_JPEG_IMAGE = 8  # Each image that JPEGs are made of is measured at several qualities.


@dataclass(frozen=True)
class VisibilitySample:
    images: Images

    @classmethod
    def of(cls, images: Images, *, runs_surrogates: bool) -> Self:
        one_in = WITH_SURROGATES if runs_surrogates else WITHOUT_SURROGATES
        if not runs_surrogates and usual_side(images) <= LARGEST_THUMBNAIL:
            one_in = THUMBNAILS_WITHOUT_SURROGATES
        count = len(images) // one_in
        return cls(images.drawn_by_id(min(max(count, LEAST_IMAGES), MOST_IMAGES)))

    def jods(self, clean: Sequence[Picture], attacked: Sequence[Picture]) -> Floats:
        """Returns the JOD of each picture that is in the sample, and NaN for the others."""
        chosen, scores = {entry.id for entry in self.images.entries}, np.full(len(clean), np.nan)
        for row, pair in enumerate(zip(clean, attacked, strict=True)):
            if pair[0].id in chosen:
                (scores[row],) = jod(*(stack([picture.raster]) for picture in pair))
        return scores

    def jpeg_quality(self, score: float) -> int | None:
        """Returns the quality of a JPEG that is as visible on these images."""
        return self._scale.quality_like(score) if self._scale else None

    @cached_property
    def _scale(self) -> JpegScale | None:
        few = self.images.drawn_by_id(max(len(self.images) // PER_JPEG_IMAGE, 1))
        rasters = [picture.raster for picture in readable_pictures(few)]
        return JpegScale(rasters) if rasters else None
