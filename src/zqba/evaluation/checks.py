"""Catching a wrong setup before it turns into a plausible wrong number."""

from itertools import islice

from zqba.datasets import Images, readable_pictures
from zqba.errors import InputError
from zqba.images import Label
from zqba.models.classes import OutputsByLabel
from zqba.models.runner import Runner
from zqba.results import wilson_interval

SAMPLE_SIZES = (16, 128)  # Most setups are plainly right after the first.
SURE = 0.999


def labels_of(images: Images) -> list[Label]:
    """The distinct labels. Accuracy on part of the images would mislead, so it is all or none."""
    labels = list(dict.fromkeys(entry.label for entry in images.entries if entry.label))
    unlabelled = next((entry for entry in images.entries if entry.label is None), None)
    if labels and unlabelled:
        raise InputError(
            f"{unlabelled.id} has no label, though other images in {images.name} do. Move it into "
            "a class folder or out of the set, or pass --no-labels to measure agreement."
        )
    return labels


def sample_offsets(model: Runner, images: Images, outputs: OutputsByLabel) -> list[int]:
    """Prediction minus label on a sample, which is larger if a small one leaves doubt."""
    for size in SAMPLE_SIZES:
        offsets: list[int] = []
        pictures = readable_pictures(images.sample(size))
        while few := list(islice(pictures, SAMPLE_SIZES[0])):
            predictions = zip(few, model.predict(few), strict=True)
            offsets += [predicted - outputs[picture.label] for picture, predicted in predictions]
        if beats_chance(offsets, model) or size >= len(images):
            break
    return offsets


def beats_chance(offsets: list[int], model: Runner) -> bool:
    right = offsets.count(0)
    # One lucky hit among many classes is no evidence, whatever the interval says.
    return right > 1 and wilson_interval(right, len(offsets), SURE)[0] > 1 / model.outputs


def require_better_than_chance(target: Runner, images: Images, outputs: OutputsByLabel) -> None:
    """Stops where a sample shows that clean accuracy is close to guessing."""
    offsets = sample_offsets(target, images, outputs)
    if beats_chance(offsets, target):
        return
    right, chance = offsets.count(0), 1 / target.outputs
    if wilson_interval(right, len(offsets))[1] > chance + (1 - chance) / 4:
        return  # Too few images to tell.
    shifted = max((-1, 1), key=offsets.count)
    causes = (
        f"Its predictions are mostly the label {shifted:+d}, so the labels have an offset, or the "
        "model an extra background class."
        if offsets.count(shifted) > len(offsets) / 2
        else "Likely causes: normalisation missing or applied twice (zqba supplies RGB in 0..1), "
        "labels numbered in another order than the outputs, or weights that were not loaded."
    )
    raise InputError(
        f"{target.name} is right on {right} of {len(offsets)} clean images, which is near chance. "
        f"{causes} Pass --no-checks to go on anyway."
    )
