"""Choosing a pattern for an unlabelled image from a coarse summary of its colours and edges."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from zqba.images import resize
from zqba.tensors import Pixels

THUMBNAIL = 32, 32
GRID = 4
EDGE_OFFSETS = (0, 1), (1, 0), (1, 1), (1, -1), (0, 2), (2, 0)
RIDGE = 10.0


def describe(pixels: Pixels) -> Tensor:
    """Per image: colour, and edges in several directions, in each cell of a grid; and a 1."""
    thumbnails = resize(pixels.contiguous().float(), THUMBNAIL).numpy()
    grey = thumbnails.mean(axis=1, keepdims=True)
    edges = (np.sqrt(np.abs(grey - np.roll(grey, offset, (2, 3)))) for offset in EDGE_OFFSETS)
    cells = np.concatenate([_cell_means(thumbnails) / 25, *map(_cell_means, edges)], axis=1)
    return F.pad(torch.from_numpy(cells).flatten(1).double(), (0, 1), value=1)


def _cell_means(planes: np.ndarray) -> np.ndarray:
    side = THUMBNAIL[0] // GRID
    bands = np.einsum("ncabw->ncaw", planes.reshape(*planes.shape[:2], GRID, side, -1))
    return np.asarray(
        np.einsum("ncabw->ncab", bands.reshape(*bands.shape[:3], GRID, side)) / side**2
    )


def fit_keys(descriptors: Tensor, groups: Tensor) -> Tensor:
    """A key for each group, by ridge regression, that scores highest on that group's images."""
    gram = descriptors.T @ descriptors + RIDGE * torch.eye(descriptors.shape[1])
    keys: Tensor = torch.linalg.solve(gram, descriptors.T @ F.one_hot(groups).double())
    return keys.T.float().contiguous()


def best_key(descriptors: Tensor, keys: Tensor) -> Tensor:
    return (descriptors @ keys.double().T).argmax(dim=1)
