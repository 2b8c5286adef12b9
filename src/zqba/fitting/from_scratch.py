"""One more surrogate for thumbnails, trained on them from scratch.

Models for tiny images are often trained from scratch too. They then rely on single pixels, in
ways that no backbone pretrained on photos shares, and that any small network trained alike does.
"""

from dataclasses import replace

from zqba.datasets import usual_side
from zqba.fitting.classes import Classes
from zqba.fitting.examples import LEAST_PER_CLASS, Examples
from zqba.models.model import Model
from zqba.models.objectives import OwnClasses
from zqba.models.running import Running
from zqba.results.surrogate_fit import SurrogateFit
from zqba.training.job import train_network

NAME = "ResNet-9"
EPOCHS, BATCH_SIZE, LEAST_IMAGES, LEAST_SIDE = 12, 64, 100, 16


def can_train(classes: Classes) -> bool:
    enough = max(LEAST_IMAGES, LEAST_PER_CLASS * classes.count)
    return classes.count > 1 and len(classes.numbers) >= enough


def train_surrogate(
    examples: Examples, classes: Classes, running: Running, seed: int, *, progress: bool
) -> tuple[Model, OwnClasses]:
    images = examples.in_classes(classes.numbers)
    checkpoint = train_network(
        images,
        "resnet9",
        side=max(usual_side(images), LEAST_SIDE),
        epochs=EPOCHS,
        seed=seed,
        running=replace(running, batch_size=min(len(images) // 12, BATCH_SIZE)),
        progress=progress,
    )
    fit, training = SurrogateFit(NAME, "unlabelled"), checkpoint.training
    if classes.by_label:
        accuracy, tested = max(training["validation_accuracy"]), training["validation_images"]
        fit = SurrogateFit(NAME, "trained", accuracy, tested, classes.count)
    return replace(checkpoint.model(), name=NAME), OwnClasses(classes.by_label, fit)
