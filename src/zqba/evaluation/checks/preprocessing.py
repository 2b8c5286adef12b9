"""Trying the usual normalisations and both channel orders, to see if a model wants another."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from zqba.evaluation.checks.sample import SURE, Sample
from zqba.evaluation.results import sign_test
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
INSIDE_TWICE = "one ImageNet normalisation taken out of the model"
# A fix that changes more must be this surely better than one that changes less.
SURELY_BETTER = 0.1


@dataclass(frozen=True)
class Trial:
    settings: str  # As a user would write them.
    cause: str
    hits: Sequence[bool]


def better_preprocessing(sample: Sample) -> Trial | None:
    """The least change under which the model is significantly more accurate, if there is one."""
    model = sample.model.model
    if model.remote:  # A server is sent only the images that it is scored on.
        return None
    tried, chosen = {_feeding(model)}, None
    for cause, choices in _fixes(sample):
        trials = []
        for settings in choices:
            other = _with(model, settings)
            if _feeding(other) not in tried:
                tried.add(_feeding(other))
                hits = sample.hits_with(other)
                if hits and _beats(hits, sample.hits, 2 * (1 - SURE)):
                    trials.append(Trial(settings, cause, hits))
        best = max(trials, key=lambda trial: sum(trial.hits), default=None)
        if best and (chosen is None or _beats(best.hits, chosen.hits, SURELY_BETTER)):
            chosen = best
    return chosen


def _fixes(sample: Sample) -> Iterator[tuple[str, Sequence[str]]]:
    """Each cause with the settings that could fix it, from the least change to the most."""
    channels = sample.model.model.channels
    rasters = (picture.raster for picture in sample.pictures)
    has_colour = any((raster[..., 0] != raster[..., 2]).any() for raster in rasters)
    swappable = channels != "grey" and has_colour
    other = "rgb" if channels == "bgr" else "bgr"
    usual = {"bgr": NORMALISATIONS + FOR_BGR, "rgb": NORMALISATIONS}

    if swappable:
        yield f"it takes {other.upper()} images", [f"channels={other}"]
    yield (
        "its normalisation is missing or applied twice",
        [*usual.get(channels or "rgb", NORMALISATIONS), INSIDE_TWICE],
    )
    if swappable:
        yield (
            f"it takes {other.upper()} images, with another normalisation",
            [f"channels={other},{normalisation}" for normalisation in usual[other]],
        )


def _with(model: Model, settings: str) -> Model:
    if settings != INSIDE_TWICE:
        return with_settings(model, split_settings(f",{settings}")[1])
    pairs = list(zip(IMAGENET.mean, IMAGENET.std, strict=True))
    pairs = {"bgr": pairs[::-1], "grey": pairs[1:2]}.get(model.channels or "rgb", pairs)
    inverse = {"mean": [-mean / std for mean, std in pairs], "std": [1 / std for _, std in pairs]}
    return with_settings(model, {key: str(values) for key, values in inverse.items()})


def _feeding(model: Model) -> tuple[object, ...]:
    return model.channels or "rgb", model.preprocessing.mean, model.preprocessing.std


def _beats(new: Sequence[bool], old: Sequence[bool], level: float) -> bool:
    pairs = list(zip(new, old, strict=True))
    gained, lost = pairs.count((True, False)), pairs.count((False, True))
    return gained > lost and sign_test(gained, lost) < level
