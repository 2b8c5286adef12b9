"""Trying the usual normalisations and both channel orders, to see if a model wants another."""

from collections.abc import Iterator, Sequence

from zqba.evaluation.checks.sample import CONFIDENCE, Sample
from zqba.evaluation.results.statistics import sign_test
from zqba.models.model import Model
from zqba.models.preprocessing import IMAGENET
from zqba.models.sources.settings import split_settings, with_settings

NORMALISATIONS = (
    "mean=imagenet,std=imagenet",
    "mean=0.5,std=0.5",
    "mean=0,std=1",
    "mean=0,std=1,range=255",
)
FOR_BGR = (
    "mean=103.939,116.779,123.68,std=1,range=255",  # Caffe's, which Keras took over.
    "mean=0.485,0.456,0.406,std=0.229,0.224,0.225",  # From OpenCV, with RGB's numbers.
)
UNDO_INNER_NORMALISATION = "one ImageNet normalisation taken out of the model"
# A fix that changes more must be this surely better than one that changes less.
SURELY_BETTER = 0.1


def check_preprocessing(sample: Sample) -> str | None:
    """Finds the least change of settings under which the model is significantly more accurate."""
    model = sample.runner.model
    if model.remote:  # A server is sent only the images that it is scored on.
        return None
    tried, message, best_so_far = {_input_form(model)}, None, None
    for cause, choices in _fixes(sample):
        better = {}
        for settings in choices:
            other = _with(model, settings)
            if _input_form(other) not in tried:
                tried.add(_input_form(other))
                correct = sample.correct_with(other)
                if correct and _beats(correct, sample.correct, 2 * (1 - CONFIDENCE)):
                    better[settings] = correct
        best = max(better, key=lambda settings: sum(better[settings]), default=None)
        if best and (best_so_far is None or _beats(better[best], best_so_far, SURELY_BETTER)):
            best_so_far = better[best]
            message = (
                f"{sample.in_words()}, but on {sum(best_so_far)} with {best}, so {cause}. Change "
                "that after the model's name, or in its zqba.Model."
            )
    return message


def _fixes(sample: Sample) -> Iterator[tuple[str, Sequence[str]]]:
    """Yields each cause with the settings that could fix it, from the least change to the most."""
    channels = sample.runner.model.channels
    rasters = (picture.raster for picture in sample.pictures)
    has_colour = any((raster[..., 0] != raster[..., 2]).any() for raster in rasters)
    swappable = channels != "grey" and has_colour
    other = "rgb" if channels == "bgr" else "bgr"
    usual = {"bgr": NORMALISATIONS + FOR_BGR, "rgb": NORMALISATIONS}

    if swappable:
        yield f"it takes {other.upper()} images", [f"channels={other}"]
    yield (
        "its normalisation is missing or applied twice",
        [*usual.get(channels or "rgb", NORMALISATIONS), UNDO_INNER_NORMALISATION],
    )
    if swappable:
        yield (
            f"it takes {other.upper()} images, with another normalisation",
            [f"channels={other},{normalisation}" for normalisation in usual[other]],
        )


def _with(model: Model, settings: str) -> Model:
    if settings != UNDO_INNER_NORMALISATION:
        return with_settings(model, split_settings(f",{settings}")[1])
    pairs = list(zip(IMAGENET.mean, IMAGENET.std, strict=True))
    pairs = {"bgr": pairs[::-1], "grey": pairs[1:2]}.get(model.channels or "rgb", pairs)
    inverse = {"mean": [-mean / std for mean, std in pairs], "std": [1 / std for _, std in pairs]}
    return with_settings(model, {key: str(values) for key, values in inverse.items()})


def _input_form(model: Model) -> tuple[object, ...]:
    return model.channels or "rgb", model.preprocessing.mean, model.preprocessing.std


def _beats(new: Sequence[bool], old: Sequence[bool], level: float) -> bool:
    pairs = list(zip(new, old, strict=True))
    gained, lost = pairs.count((True, False)), pairs.count((False, True))
    return gained > lost and sign_test(gained, lost) < level
