"""Drawing the images of one chunk on which a target fails, for the report."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from zqba.core.images import Picture
from zqba.core.resuming import Arrays
from zqba.evaluation.results import illustrations
from zqba.evaluation.results.reservoir import Files, Reservoir

CLEAN_FILE = "clean"  # An image's other files are named by the numbers of their experiments.


class Illustrator:
    """Draws only those of the `pictures` that `reservoir` admits. Without one, it draws none."""

    def __init__(self, pictures: Sequence[Picture], reservoir: Reservoir | None) -> None:
        self._pictures, self._reservoir = pictures, reservoir
        self._shrunk: dict[int, np.ndarray] = {}
        self._drawn: dict[str, Files] = defaultdict(dict)

    def draw_clean(self, wrong: Tensor) -> None:
        for row in self._admitted(wrong):
            if row not in self._shrunk:
                picture = self._pictures[row]
                self._shrunk[row] = clean = illustrations.shrunk(picture.raster)
                self._drawn[picture.id][CLEAN_FILE] = illustrations.encode_clean(clean)

    def draw_changes(
        self, experiment: int, flipped: Tensor, attacked: Sequence[Picture], linf: np.ndarray
    ) -> None:
        self.draw_clean(flipped)
        for row in self._admitted(flipped):
            pair = self._shrunk[row], illustrations.shrunk(attacked[row].raster)
            difference = illustrations.encode_difference(*pair, illustrations.gain_for(linf[row]))
            self._drawn[attacked[row].id][str(experiment)] = difference

    def finish(self) -> Arrays:
        """Returns all that was drawn, in the form that `files_by_image` reads."""
        if self._reservoir is not None:
            self._reservoir.add(self._drawn)
        return {
            f"{name}/{image}": np.frombuffer(file, np.uint8)
            for image, files in self._drawn.items()
            for name, file in files.items()
        }

    def _admitted(self, chosen: Tensor) -> list[int]:
        if self._reservoir is None:
            return []
        rows = np.flatnonzero(chosen.numpy()).tolist()
        return [row for row in rows if self._reservoir.admits(self._pictures[row].id)]


def files_by_image(drawn: Arrays) -> dict[str, Files]:
    images: dict[str, Files] = defaultdict(dict)
    for key, file in drawn.items():
        name, _, image = key.partition("/")
        images[image][name] = file.tobytes()
    return images
