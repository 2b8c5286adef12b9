"""One more surrogate for thumbnails, trained on them from scratch.

Models for tiny images are often trained from scratch too. They then rely on single pixels, in
ways that no backbone pretrained on photos shares, and that any small network trained alike does.
"""

from dataclasses import replace
from itertools import compress

import torch

from zqba.data import first_picture, readable_pictures, usual_side
from zqba.models.runtime import Runtime
from zqba.models.surrogates.fit import SurrogateFit
from zqba.models.surrogates.objectives import OwnClasses
from zqba.models.surrogates.surrogate import Surrogate
from zqba.training.examples import validation_split
from zqba.training.job import train_network
from zqba.training.surrogates.grouping import Grouping
from zqba.training.surrogates.head_choice import mean_class_accuracy
from zqba.training.surrogates.sample import LEAST_PER_CLASS, FitSample

NAME = "ResNet-9"
EPOCHS, BATCH_SIZE, LEAST_IMAGES, LEAST_SIDE = 12, 64, 100, 16


def can_train(classes: Grouping) -> bool:
    enough = max(LEAST_IMAGES, LEAST_PER_CLASS * classes.count)
    return classes.count > 1 and len(classes.numbers) >= enough


def train_surrogate(
    sample: FitSample, classes: Grouping, runtime: Runtime, seed: int, *, progress: bool
) -> tuple[Surrogate, OwnClasses]:
    images = sample.in_classes(classes.numbers)
    checkpoint = train_network(
        images,
        "resnet9",
        side=max(usual_side(images), LEAST_SIDE),
        epochs=EPOCHS,
        seed=seed,
        runtime=replace(runtime, batch_size=min(len(images) // 12, BATCH_SIZE)),
        progress=progress,
    )
    surrogate = Surrogate(
        replace(checkpoint.model(), name=NAME), first_picture(images).raster, runtime
    )
    fit = _measured(surrogate, sample, classes) if classes.by_label else None
    return surrogate, OwnClasses(classes.by_label, fit or SurrogateFit(NAME, "unlabelled"))


def _measured(surrogate: Surrogate, sample: FitSample, classes: Grouping) -> SurrogateFit:
    """On the images that training held out."""
    held_out = validation_split(classes.numbers.tolist(), list(sample.entries))
    ids = {entry.id for entry in compress(sample.entries.values(), held_out)}
    images = sample.in_classes(classes.numbers)
    images = replace(images, entries=[entry for entry in images.entries if entry.id in ids])
    pictures = list(readable_pictures(images))
    truths = torch.tensor([picture.label and picture.label.index for picture in pictures])
    accuracy = mean_class_accuracy(torch.from_numpy(surrogate.predict(pictures)) == truths, truths)
    return SurrogateFit(NAME, "trained", accuracy, len(truths), len(truths.unique()))
