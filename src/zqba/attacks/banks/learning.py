"""A learned bank: which patterns it has, and the images that they are learned from."""

import hashlib
import math
from collections import Counter
from collections.abc import Hashable, Sequence
from statistics import median_low

import torch

from zqba.attacks.banks.bank import Bank
from zqba.attacks.banks.descriptors import best_key, fit_keys, image_descriptors
from zqba.attacks.banks.optimising import CleanPredictions, LearningSet, optimise_patterns
from zqba.budget import Budget
from zqba.budget.shaping import PATTERN_CENTRE_BIAS
from zqba.budget.visibility import PERFECT_JOD
from zqba.core import seeds
from zqba.core.errors import InputError
from zqba.core.images import Label, Size, resize_pixels, scaled_size, size_of, stack, unstack
from zqba.core.progress import progress_bar
from zqba.core.resuming import Journal
from zqba.core.tensors import Logits, PerImage, Pixels, as_lines
from zqba.data import Images, Stream, sample_sizes
from zqba.models.defences import Defence
from zqba.models.preprocessing import Preprocessing
from zqba.models.surrogates.surrogate import Surrogate

# Learning holds its images in memory, and would not get through more than this anyway.
MAX_PIXELS = 2**28
MIN_IMAGES_PER_CLASS = 50
MIRROR_SAMPLE = 100


def learn_bank(
    images: Images,
    surrogates: Sequence[Surrogate],
    budget: Budget,
    *,
    defences: Sequence[Defence],
    steps: int,
    seed: int,
    progress: bool,
    journal: Journal,
) -> Bank:
    """Learns one pattern for all images or, where classes have enough images, two for each class.

    Of those two, one is for images labelled as that class and one for images that look like it.
    """
    if budget.min_ssim == 1 or budget.max_linf == 0 or budget.min_jod == PERFECT_JOD:
        raise InputError("This budget allows no change, so there is nothing to learn. Widen it.")
    file_size, size = _sizes(images, max(surrogate.scale for surrogate in surrogates))
    stream = Stream(images.sample(MAX_PIXELS // math.prod(size)), "Reading", progress=progress)
    framing = Preprocessing(resize=min(size), crop=size, interpolation="bicubic")
    labels: list[Label | None] = []
    chunks = []
    for pictures in stream:
        labels += [picture.label for picture in pictures]
        chunks.append(stack(framing.frame(picture.raster) for picture in pictures))
    pixels = torch.cat(chunks)
    predictions = [_predict(surrogate, pixels, file_size) for surrogate in surrogates]
    digest = hashlib.sha256(as_lines(pixels).data).hexdigest()
    data = LearningSet(pixels, file_size, predictions, budget, defences, digest)

    classes, groups = _large_classes(labels)
    assignments = [groups] if classes else []
    if not classes:
        _, groups = _large_classes(predictions[0].classes.tolist())
    # Images without a label are grouped by their looks, as they will be when they are attacked.
    keys = None
    if groups.max() > 0:
        descriptors = torch.cat([image_descriptors(chunk) for chunk in chunks])
        keys = fit_keys(descriptors[groups >= 0], groups[groups >= 0])
        used, groups = best_key(descriptors, keys).unique(return_inverse=True)
        keys = keys[used]
    assignments.append(groups if keys is not None else torch.zeros_like(groups))
    del chunks

    random = seeds.generator(seed, "learning")
    with progress_bar("Learning", steps * len(assignments), visible=progress) as advance:
        maps = torch.cat(
            [optimise_patterns(data, a, steps, random, advance, journal) for a in assignments]
        )
    return Bank(
        kind="learned",
        maps=maps,
        labels=[*classes, *[None] * (len(maps) - len(classes))],
        source_digests=(),
        provenance={
            "images": images.name,
            "surrogates": [surrogate.record() for surrogate in surrogates],
            "learning": {
                "images": len(labels),
                "steps": steps,
                "seed": seed,
                "defences": list(map(str, defences)),
                **budget.record(),
            },
        },
        skipped=stream.skipped,
        scale=min(size),
        keys=keys,
        centre_bias=PATTERN_CENTRE_BIAS,
    )


def _sizes(images: Images, scale: int) -> tuple[Size, Size]:
    """Returns the size that surrogates take the images to have, and the size to learn at."""
    sizes = sample_sizes(images)
    short_side = min(median_low(map(min, sizes)), scale)
    if len(set(sizes)) > 1:
        return (short_side, short_side), (short_side, short_side)
    return sizes[0], scaled_size(sizes[0], short_side)


@torch.no_grad()
def _predict(surrogate: Surrogate, pixels: Pixels, file_size: Size) -> CleanPredictions:
    # A model that does not resize may work at the files' size alone.
    size = size_of(pixels) if surrogate.model.preprocessing.resize else file_size

    def logits(pixels: Pixels) -> Logits:
        groups = pixels.split(surrogate.capacity(size))
        return torch.cat([surrogate.logits_of(unstack(resize_pixels(g, size))) for g in groups])

    scores, classes = logits(pixels).topk(2)
    typical_margin = max((scores[:, 0] - scores[:, 1]).mean().item(), 1e-6)
    sample = slice(None, None, len(pixels) // MIRROR_SAMPLE + 1)
    unchanged = logits(pixels[sample].flip(3)).argmax(dim=1) == classes[sample, 0]
    return CleanPredictions(
        surrogate, classes[:, 0], typical_margin, bool(unchanged.float().mean() > 0.7)
    )


def _large_classes[T: Hashable](classes: Sequence[T | None]) -> tuple[list[T], PerImage]:
    """Returns the classes with enough images, and each image's position among them, or -1.

    There are none unless there are several, and together they hold most of the images.
    """
    counts = Counter(name for name in classes if name is not None)
    large = [name for name, count in counts.items() if count >= MIN_IMAGES_PER_CLASS]
    if len(large) < 2 or sum(counts[name] for name in large) < len(classes) / 2:
        large = []
    positions: dict[T | None, int] = {name: position for position, name in enumerate(large)}
    return large, torch.tensor([positions.get(name, -1) for name in classes])
