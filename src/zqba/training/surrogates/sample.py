"""The few hundred of the user's images that surrogates are fitted to, and their classes."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence

import torch
from torch.nn import functional as F

from zqba.core import seeds
from zqba.core.decisions import MultilabelDecision
from zqba.core.images import Entry, Label, plain_name
from zqba.core.label_sets import are_multilabel, members_of, single_labels
from zqba.core.tensors import Features, PerImage
from zqba.data import Images, Stream
from zqba.data.collection import lottery_number
from zqba.models.surrogates.objectives import features_and_classes
from zqba.models.surrogates.surrogate import Surrogate

PHOTOS, THUMBNAILS = 320, 2000  # A head gains little from more. A network from scratch needs more.
LEAST_PER_CLASS, MOST_IMAGES = 5, 2000
CLUSTERS, LEAST_PER_CLUSTER = 12, 6


class FitSample:
    """About `count` distinct, readable images, and what each surrogate makes of them.

    Attributes:
        images: The whole set, which they were drawn from.
        entries: By the digest of their pixels, in an order that the listing has no say in.
        seen: For each surrogate, by digest, an image's features and the class that it predicts.
        classes: The number of each image's class or, without labels, of its cluster. A multi-label
            image counts under its rarest label.
        marks: For multi-label images, which of the classes each has.
        class_of: The number of each label's class. Empty without labels.
        chosen: The numbers of the classes that the user chose, or -1 for one that has no image.
    """

    def __init__(
        self,
        images: Images,
        count: int,
        surrogates: Sequence[Surrogate],
        seed: int,
        chosen: Sequence[Label],
        progress: bool,
    ) -> None:
        self.images, entries = images, dict[str, Entry]()
        self.seen = {each: dict[str, tuple[Features, PerImage]]() for each in surrogates}
        stream = Stream(_balanced_sample(images, count), "Fitting surrogates", progress=progress)
        for chunk in stream.map(list):
            # A second copy of an image would give its answer away when the first is held out.
            entries |= zip(chunk.digests, chunk.entries, strict=True)
            for surrogate in surrogates:
                self.seen[surrogate] |= features_and_classes(surrogate, chunk.compute())
        self.entries = dict(sorted(entries.items()))
        self.labels = [entry.label for entry in self.entries.values()]
        self.class_of, self.marks = _number_labels(single_labels(self.labels)), None
        if self.class_of and are_multilabel(entry.label for entry in images.entries):
            decision = MultilabelDecision(max(self.class_of.values()) + 1)
            self.marks = torch.tensor([decision.answer(x, self.class_of) for x in self.labels])
            rarest = [self.class_of.get(label, -1) for label in _rarest(self.labels)]
            self.classes = torch.tensor(rarest).unique(return_inverse=True)[1]
        elif self.class_of:
            self.classes = torch.tensor([self.class_of[label] for label in self.labels])
        else:
            self.classes = _cluster(list(map(self.features, surrogates)), seed)
        self.chosen = [self.class_of.get(label, -1) for label in chosen]
        self.class_count = int(self.classes.max()) + 1

    @property
    def digest(self) -> str:
        """Identifies every pixel and label."""
        described = ascii(list(zip(self.entries, self.labels, strict=True)))
        return hashlib.sha256(described.encode()).hexdigest()[:16]

    def features(self, surrogate: Surrogate) -> Features:
        return torch.stack([self.seen[surrogate][digest][0] for digest in self.entries])

    def predictions(self, surrogate: Surrogate) -> PerImage:
        return torch.stack([self.seen[surrogate][digest][1] for digest in self.entries])


def _balanced_sample(images: Images, count: int) -> Images:
    """Takes one image of each class in turn, drawn by the hash of its id, until it has enough."""
    entries = [entry for entry in images.entries if entry.label] or images.entries
    shuffled = sorted(entries, key=lottery_number)
    classes = _rarest([entry.label for entry in shuffled])
    wanted = max(count, LEAST_PER_CLASS * len(set(classes)))
    return images.of_each_class(min(wanted, MOST_IMAGES), shuffled, classes)


def _rarest(labels: Sequence[Label | None]) -> list[Label | None]:
    """Reduces each set of labels to its rarest, by which to draw enough images of every label."""
    if not are_multilabel(labels):
        return list(labels)
    counts = Counter(member for label in labels for member in members_of(label))
    return [
        min(members_of(label), key=lambda member: (counts[member], repr(member)), default=None)
        for label in labels
    ]


def _number_labels(labels: Iterable[Label]) -> dict[Label | None, int]:
    """Numbers the classes. As for a target, spellings such as `T-shirt` and `t_shirt` are one."""
    names = {label: plain_name(label.name) if label.name else repr(label) for label in labels}
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names.values()))}
    return {label: numbers[name] for label, name in names.items()}


def _cluster(features: Sequence[Features], seed: int) -> PerImage:
    """Runs k-means on all the surrogates' features together, so that they agree on the classes."""
    from scipy.cluster.vq import kmeans2

    points = torch.cat([F.normalize(each - each.mean(dim=0)) for each in features], dim=1)
    count = min(max(len(points) // LEAST_PER_CLUSTER, 1), CLUSTERS)
    random = seeds.generator(seed, "clusters")
    with warnings.catch_warnings(action="ignore"):  # About empty clusters, which are dropped here.
        _, clusters = kmeans2(points.double().numpy(), count, minit="++", seed=random)
    numbers: PerImage = torch.from_numpy(clusters).long().unique(return_inverse=True)[1]
    return numbers
