"""Giving a network the colour channels that it was trained on."""

from typing import Literal, get_args

import numpy as np
from torch import Tensor

from zqba.errors import InputError
from zqba.models.preprocessing import IMAGENET, Preprocessing
from zqba.tensors import Inputs

Channels = Literal["rgb", "bgr", "grey"]

LUMA = (19595 / 2**16, 38470 / 2**16, 7471 / 2**16)  # ITU-R 601, as Pillow's mode "L" has it.


def channels_named(name: object) -> Channels:
    plain = str(name).lower().replace("gray", "grey")
    known: tuple[Channels, ...] = get_args(Channels)
    if plain not in known:
        raise InputError(f"channels is rgb, bgr or grey, not {name!r}.")
    return known[known.index(plain)]


def normalised(inputs: Inputs, channels: Channels | None, preprocessing: Preprocessing) -> Tensor:
    """RGB in 0..1 as the network takes it. The mean and std apply to its channels, in its order."""
    if channels != "grey":
        return preprocessing.normalise(inputs.flip(1) if channels == "bgr" else inputs)
    mean, std = grey_statistics(preprocessing)
    grey = (inputs * inputs.new_tensor(LUMA).view(3, 1, 1)).sum(dim=1, keepdim=True)
    if not inputs.requires_grad:  # A grey image has 8 bits, but rounding has no gradient.
        grey = grey.mul(255).round().div(255)
    return (grey - mean) / std


def grey_statistics(preprocessing: Preprocessing) -> tuple[float, float]:
    """The one mean and std of a grey model. ImageNet's three become the usual 0.449 and 0.226."""
    for values, usual in ((preprocessing.mean, IMAGENET.mean), (preprocessing.std, IMAGENET.std)):
        if len(set(values)) > 1 and not np.allclose(values, usual):
            raise InputError(
                "A model with one input channel has one mean and one std, and this one was given "
                "three that differ. State the one value that it was trained with for each."
            )
    return float(np.mean(preprocessing.mean)), float(np.mean(preprocessing.std))
