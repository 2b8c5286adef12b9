"""The classes that surrogates are fitted to: the labels or, without them, clusters of images."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch.nn import functional as F

from zqba import seeds
from zqba.images import Label
from zqba.models.classes import OutputsByLabel
from zqba.tensors import Features, PerImage

CLUSTERS, LEAST_PER_CLUSTER = 12, 6


@dataclass(frozen=True)
class Classes:
    numbers: PerImage  # Of each example's class, from 0 and without gaps.
    by_label: OutputsByLabel  # Empty for clusters.

    @property
    def count(self) -> int:
        return int(self.numbers.max()) + 1


def labelled_classes(labels: Sequence[Label | None]) -> Classes:
    by_label = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    return Classes(torch.tensor([by_label[label] for label in labels]), by_label)


def clustered_classes(features: Sequence[Features], seed: int) -> Classes:
    """k-means on all the surrogates' features together, so that they agree on where to push."""
    from scipy.cluster.vq import kmeans2

    points = torch.cat([F.normalize(each - each.mean(dim=0)) for each in features], dim=1)
    count = min(max(len(points) // LEAST_PER_CLUSTER, 1), CLUSTERS)
    random = seeds.generator(seed, "clusters")
    with warnings.catch_warnings(action="ignore"):  # About empty clusters, which are dropped here.
        _, clusters = kmeans2(points.double().numpy(), count, minit="++", seed=random)
    return Classes(torch.from_numpy(clusters).long().unique(return_inverse=True)[1], {})
