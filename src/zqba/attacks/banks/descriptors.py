"""Choosing a pattern for an unlabelled image from a coarse summary of its colours and edges."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from zqba.core.images import resize
from zqba.core.jit import compiled
from zqba.core.tensors import Pixels

SIDE, GRID = 32, 4
EDGE_OFFSETS = (0, 1), (1, 0), (1, 1), (1, -1), (0, 2), (2, 0)
RIDGE = 10.0


def image_descriptors(pixels: Pixels) -> Tensor:
    """Returns a row for each image: the colour and edges in each cell of a grid, and a 1."""
    thumbnails = resize(pixels.contiguous().float(), (SIDE, SIDE))
    cells = torch.from_numpy(_cell_means(thumbnails.contiguous().numpy()))
    return F.pad(cells.flatten(1), (0, 1), value=1)


@compiled
def _cell_means(thumbnails: np.ndarray) -> np.ndarray:
    """Averages each colour, and the root of each grey value's distance from its neighbours'.

    torch takes over twice as long, and this runs on every unlabelled image that is attacked.
    """
    cell = SIDE // GRID
    means = np.zeros((len(thumbnails), 3 + len(EDGE_OFFSETS), GRID, GRID))
    grey = np.empty((SIDE, 3 * SIDE), np.float32)  # Thrice over, so that neighbours wrap round.
    bands = np.empty((means.shape[1], GRID, SIDE), np.float32)
    for image, planes in enumerate(thumbnails):
        bands[:] = 0
        for y in range(SIDE):
            for x in range(SIDE):
                level = (planes[0, y, x] + planes[1, y, x] + planes[2, y, x]) / np.float32(3)
                grey[y, x] = grey[y, SIDE + x] = grey[y, 2 * SIDE + x] = level
            for colour in range(3):
                for x in range(SIDE):
                    bands[colour, y // cell, x] += planes[colour, y, x] / np.float32(25)
        for edge, (down, across) in enumerate(EDGE_OFFSETS):
            for y in range(SIDE):
                band, other = bands[3 + edge, y // cell], grey[y - down, SIDE - across :]
                for x in range(SIDE):
                    band[x] += np.sqrt(np.abs(grey[y, x] - other[x]))
        for plane, row, x in np.ndindex(bands.shape):
            means[image, plane, row, x // cell] += bands[plane, row, x] / cell**2
    return means


def fit_keys(descriptors: Tensor, groups: Tensor) -> Tensor:
    """Fits a key for each group, by ridge regression, that scores highest on its images."""
    gram = descriptors.T @ descriptors + RIDGE * torch.eye(descriptors.shape[1])
    keys: Tensor = torch.linalg.solve(gram, descriptors.T @ F.one_hot(groups).double())
    return keys.T.float().contiguous()


def best_key(descriptors: Tensor, keys: Tensor) -> Tensor:
    return (descriptors @ keys.double().T).argmax(dim=1)
