"""The labelled images that the strength benchmark attacks, each as rasters with class names."""

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.spatial.transform import Rotation

import zqba
from zqba.data import open_images, readable_pictures

SIDE = 256
IMAGENET_GROUPS = {
    "birds": [(7, 24), (80, 100), (127, 146)],
    "dogs": [(151, 268)],
    "other mammals": [(101, 106), (147, 150), (269, 299), (330, 388)],
    "other creatures": [(0, 397)],
    "food": [(924, 969), (984, 998)],
    "things": [(0, 999)],
}
BRAIN_SHAPE = 181, 217, 181  # In millimetres: up, forwards and sideways.
SLABS, SLAB_DEPTH = 6, 20


class ImageSet(NamedTuple):
    rasters: list[np.ndarray]
    labels: list[str]

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.labels))

    @property
    def numbers(self) -> list[int]:
        return list(map(self.classes.index, self.labels))


def read(source: Path, side: int | None = SIDE, limit: int | None = None) -> ImageSet:
    """Resized and cropped to a square of `side`, and shuffled so that any first few are fair."""
    framing = zqba.Preprocessing(resize=side, crop=side, interpolation="bicubic")
    pictures = list(readable_pictures(open_images(source, limit=limit)))
    np.random.default_rng(0).shuffle(pictures)
    return ImageSet([framing.frame(p.raster) for p in pictures], [p.label.name for p in pictures])


def group_of(imagenet_index: int) -> str:
    """The first coarse class that has this index."""
    return next(
        name
        for name, ranges in IMAGENET_GROUPS.items()
        if any(first <= imagenet_index <= last for first, last in ranges)
    )


def brain_slices(scan: Path, count: int, seed: int) -> ImageSet:
    """Slightly tilted coronal slices of an 8-bit MRI volume, labelled by how far forward they lie.

    `scan` is `ch2.nii.gz` from MRIcron (Holmes et al., 1998). Each slice has its own position,
    tilt, zoom, contrast and Rician noise.
    """
    voxels = gzip.decompress(scan.read_bytes())[-np.prod(BRAIN_SHAPE) :]
    volume = np.frombuffer(voxels, np.uint8).reshape(BRAIN_SHAPE).astype(np.float32)
    across = np.linspace(-90, 90, SIDE)
    plane = np.stack(np.meshgrid(-across, [0], across, indexing="ij")).reshape(3, -1)
    random, rasters = np.random.default_rng(seed), []
    slabs = np.arange(count) % SLABS
    for slab in slabs:
        forwards = 45 + SLAB_DEPTH * (slab + random.uniform(0.1, 0.9))
        centre = [random.normal(85, 4)], [forwards], [random.normal(90, 4)]
        tilt = Rotation.from_rotvec(random.normal(0, 0.08, 3)).as_matrix()
        points = tilt @ plane * random.uniform(0.9, 1.1) + centre
        signal = map_coordinates(volume, points, order=1) * random.uniform(1.1, 1.5)
        noisy = np.hypot(random.normal(signal, 3), random.normal(0, 3, signal.shape))
        rasters.append(noisy.clip(0, 255).astype(np.uint8).reshape(SIDE, SIDE, 1).repeat(3, 2))
    return ImageSet(rasters, [f"slab {slab}" for slab in slabs])
