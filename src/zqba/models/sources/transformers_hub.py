"""`hf:NAME` or a folder: a transformers classifier, with its processor's steps and its classes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import PIL.Image
import torch

from zqba.errors import InputError, describe
from zqba.extras import import_extra
from zqba.images import Size, size_of, stack
from zqba.models.model import Model
from zqba.models.preprocessing import Preprocessing
from zqba.tensors import Raster

# transformers resamples with torchvision, and zqba with Pillow. They differ by rounding.
TOLERATED_LEVELS = 0.5


def load_transformers(name: str) -> Model:
    transformers = import_extra("transformers", "hf", "A transformers model")
    try:
        with _quiet(transformers.utils.logging):
            network, loading = transformers.AutoModelForImageClassification.from_pretrained(
                name, output_loading_info=True, trust_remote_code=False
            )
            processor = transformers.AutoImageProcessor.from_pretrained(
                name, trust_remote_code=False
            )
    except Exception as error:  # From transformers, the hub's client or the network.
        raise InputError(
            f"Cannot load {name} as an image classifier ({describe(error)}). It needs weights, "
            "config.json and preprocessor_config.json, on huggingface.co or in a folder."
        ) from error
    if new := sorted(loading["missing_keys"]):
        raise InputError(
            f"{name} has no trained classifier layer: transformers reports {new[0]} as newly "
            "initialised. Choose weights that were trained to classify."
        )
    names = [network.config.id2label[index] for index in range(network.config.num_labels)]
    placeholders = all(re.fullmatch(r"LABEL_\d+", name) for name in names)
    return Model(network, _checked_preprocessing(processor, name), None if placeholders else names)


@contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _checked_preprocessing(processor: Any, name: str) -> Preprocessing:
    """Processors have many private rules, so ours must be seen to give what theirs gives."""
    rows, columns = np.mgrid[:333, :500]
    waves = np.sin(np.dstack([rows / 9, columns / 7, (rows + columns) / 11]))
    wide = (128 + 100 * waves).astype(np.uint8)
    rasters = wide, wide.transpose(1, 0, 2)
    theirs = [processor(PIL.Image.fromarray(r), return_tensors="pt").pixel_values for r in rasters]

    def agrees(ours: Preprocessing, raster: Raster, expected: torch.Tensor) -> bool:
        inputs = ours.normalise(stack([ours.frame(raster)]) / 255)
        error = (inputs - expected).abs().mean() if inputs.shape == expected.shape else torch.inf
        return bool(error * max(ours.std) * 255 < TOLERATED_LEVELS)

    for ours in _readings(processor.to_dict(), size_of(theirs[0])):
        if all(map(partial(agrees, ours), rasters, theirs)):
            return ours
    raise InputError(
        f"The processor of {name} prepares images in a way that zqba does not reproduce. Return "
        "the model from a file.py:function that does its own resizing and normalising."
    )


def _readings(config: dict[str, Any], framed: Size) -> Iterator[Preprocessing]:
    """The ways in which the families of processors read the same settings."""
    size = config.get("size") or {}
    side = size.get("shortest_edge") or size.get("height") or min(framed)
    whole = size.get("height") or side, size.get("width") or side
    scale = 255 * config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 255
    normalises = config.get("do_normalize", False)
    mean = np.broadcast_to(config["image_mean"] if normalises else 0, 3) / scale
    std = np.broadcast_to(config["image_std"] if normalises else 1, 3) / scale
    interpolation = PIL.Image.Resampling(config.get("resample", 2)).name
    for resize in (int(side / (config.get("crop_pct") or 1)), whole, side, side * 256 // 224):
        yield Preprocessing(resize, framed, interpolation, mean, std, crop_rounds_down=True)
