"""Choosing a pattern for an unlabelled image from a coarse summary of its colours and edges."""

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
    thumbnails = resize(pixels.float().contiguous(), THUMBNAIL)
    grey = thumbnails.mean(dim=1, keepdim=True)
    edges = torch.cat([(grey - grey.roll(o, (2, 3))).abs().sqrt() for o in EDGE_OFFSETS], dim=1)
    cells = F.adaptive_avg_pool2d(torch.cat([thumbnails / 25, edges], dim=1), GRID)
    return F.pad(cells.flatten(1).cpu().double(), (0, 1), value=1)


def fit_keys(descriptors: Tensor, groups: Tensor) -> Tensor:
    """A key for each group, by ridge regression, that scores highest on that group's images."""
    gram = descriptors.T @ descriptors + RIDGE * torch.eye(descriptors.shape[1])
    keys: Tensor = torch.linalg.solve(gram, descriptors.T @ F.one_hot(groups).double())
    return keys.T.float().contiguous()


def best_key(descriptors: Tensor, keys: Tensor) -> Tensor:
    return (descriptors @ keys.double().T).argmax(dim=1)
