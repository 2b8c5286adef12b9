"""A random sample of pictures that fits a fixed space, whatever order they arrive in."""

import hashlib
from collections.abc import Mapping

MOST_BYTES = 13_000_000  # A page holds a third more than this, as base64.
MOST_IMAGES = 1000

Files = dict[str, bytes]  # The pictures of one image, by any names.


def lottery_number(image: str) -> bytes:
    """Orders images by their ids alone, so that none is shown or left out for its looks."""
    return hashlib.sha256(image.encode()).digest()


class Reservoir:
    """Keeps the images with the lowest lottery numbers, up to the first that does not fit.

    A reservoir that has seen only some of the images admits all that the full one needs. So each
    Ray worker, or each part of a resumed job, can skip what its own reservoir does not admit.
    """

    def __init__(self) -> None:
        self.kept: dict[str, Files] = {}  # In the lottery's order.
        self._cutoff: bytes | None = None

    def admits(self, image: str) -> bool:
        # The image at the cutoff is admitted, since it shows the full reservoir where to stop.
        return self._cutoff is None or lottery_number(image) <= self._cutoff

    def add(self, images: Mapping[str, Files]) -> None:
        candidates = self.kept | {image: images[image] for image in filter(self.admits, images)}
        self.kept, size = {}, 0
        for image in sorted(candidates, key=lottery_number):
            size += sum(map(len, set(candidates[image].values())))  # Targets share an attack's.
            if size > MOST_BYTES or len(self.kept) == MOST_IMAGES:
                self._cutoff = lottery_number(image)
                return
            self.kept[image] = candidates[image]
