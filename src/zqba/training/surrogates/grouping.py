"""The classes that surrogates are fitted to: the labels or, without them, clusters of images."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch.nn import functional as F

from zqba.core import seeds
from zqba.core.images import Label, plain_name
from zqba.core.tensors import Features, PerImage
from zqba.models.outputs.classes import OutputsByLabel

CLUSTERS, LEAST_PER_CLUSTER = 12, 6


@dataclass(frozen=True)
class Grouping:
    numbers: PerImage  # Of each sampled image's class, from 0 and without gaps.
    by_label: OutputsByLabel  # Empty for clusters.

    @property
    def count(self) -> int:
        return int(self.numbers.max()) + 1


def group_by_label(labels: Sequence[Label | None]) -> Grouping:
    """Spellings of one name, such as `T-shirt` and `t_shirt`, are one class, as for a target."""
    numbers: dict[str, int] = {}
    by_label = {
        label: numbers.setdefault(
            plain_name(label.name) if label and label.name else repr(label), len(numbers)
        )
        for label in dict.fromkeys(labels)
    }
    return Grouping(torch.tensor([by_label[label] for label in labels]), by_label)


def group_by_cluster(features: Sequence[Features], seed: int) -> Grouping:
    """k-means on all the surrogates' features together, so that they agree on where to push."""
    from scipy.cluster.vq import kmeans2

    points = torch.cat([F.normalize(each - each.mean(dim=0)) for each in features], dim=1)
    count = min(max(len(points) // LEAST_PER_CLUSTER, 1), CLUSTERS)
    random = seeds.generator(seed, "clusters")
    with warnings.catch_warnings(action="ignore"):  # About empty clusters, which are dropped here.
        _, clusters = kmeans2(points.double().numpy(), count, minit="++", seed=random)
    return Grouping(torch.from_numpy(clusters).long().unique(return_inverse=True)[1], {})
