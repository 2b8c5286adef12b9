"""A classifier together with what is needed to use it correctly."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from zqba.core.errors import InputError, require_choice, whole_number
from zqba.core.tensors import Inputs
from zqba.core.thresholds import probabilities_in
from zqba.models.hardening import Hardening
from zqba.models.preprocessing import Channels, Preprocessing, channels_named, grey_statistics

Network = Callable[[Tensor], Any]
Task = Literal["multilabel"]

LUMA = (19595 / 2**16, 38470 / 2**16, 7471 / 2**16)  # ITU-R 601, as Pillow's mode "L" has it.
# The default, which differs from a `Preprocessing()` of the user's only by being this very object.
UNSTATED = Preprocessing()


@dataclass(frozen=True, eq=False)
class Model:
    """A network with its preprocessing and class names. Pass it wherever zqba takes a model.

    Attributes:
        network: A module or callable from a preprocessed float batch (N, 3, H, W) to scores.
        preprocessing: How an image is resized, cropped and normalised for the network. Without
            it, a timm network gets its own, and any other gets RGB in 0..1 at each image's size.
        classes: A name for each output, with any synonyms after commas. With fewer names than
            outputs, each must be one of the model's own classes, and only those are scored.
        name: What results call the model.
        offset: Added to a label's number to get its output: 1 with a background class in front,
            and -1 for labels that start at 1.
        remote: Whether each call leaves this machine. It is then shown only images to score.
        channels: What the network takes: "rgb", "bgr" or "grey". By default RGB, or grey where
            the network shows that it has one input channel.
        output: Which of several outputs has the scores: a position in a tuple, or a name.
        weights: The path of a state dict to load into a copy of the network.
        task: "multilabel" if each output is its own yes or no. A transformers network's
            `problem_type` says so by itself.
        threshold: The probability above which a binary or multi-label model says yes, which is 0.5
            by default. Give one value, or one for each output.
        positive: The class to which a binary model says yes, by name or number. By default 1.
        source_digest: A hash of the files that the model was read from. zqba's loaders set it.
        own_classes: The names that the model came with, where `classes` has replaced them.
        output_subset: The outputs that a shorter list of `classes` stands for. zqba sets it.
        source: A name by which zqba can build the same network again. Its loaders set it.
        hardening: What `harden` trained it on and against. zqba reads that from the weights' file.

    Raises:
        InputError: If a setting has the wrong type, or a value that it cannot take.

    Example:
        >>> from model import build
        >>> model = zqba.Model(build().network, classes=["cat", "dog", "fox"], name="pets")
        >>> zqba.check("photos", model).targets[0].outputs
        3
    """

    network: Network = field(repr=False)
    preprocessing: Preprocessing = UNSTATED
    classes: Sequence[str] | None = field(default=None, repr=False)
    name: str = ""
    offset: int = 0
    remote: bool = False
    channels: Channels | None = None
    output: int | str | None = None
    weights: str | os.PathLike[str] | None = None
    source_digest: str | None = field(default=None, repr=False)
    own_classes: Sequence[str] | None = field(default=None, repr=False)
    output_subset: Sequence[int] | None = field(default=None, repr=False)
    task: Task | None = None
    threshold: float | Sequence[float] | None = None
    positive: int | str | None = None
    source: str | None = field(default=None, repr=False)
    hardening: Hardening | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.preprocessing, Preprocessing):
            raise InputError("preprocessing must be a zqba.Preprocessing, not a transform.")
        if isinstance(self.classes, Mapping | str):
            raise InputError("classes must be a list of names, in the order of the outputs.")
        if self.classes is not None:
            object.__setattr__(self, "classes", tuple(map(str, self.classes)))
        if self.channels is not None:
            object.__setattr__(self, "channels", channels_named(self.channels))
        # Settings may arrive as NumPy's numbers, and are recorded as JSON.
        object.__setattr__(self, "offset", whole_number("offset", self.offset))
        for setting in ("output", "positive"):
            if (given := getattr(self, setting)) is not None:
                plain = str(given) if isinstance(given, str) else whole_number(setting, given)
                object.__setattr__(self, setting, plain)
        if self.task is not None:
            require_choice("task", self.task, Task)
        if self.threshold is not None:
            object.__setattr__(self, "threshold", probabilities_in(self.threshold))

    def __getstate__(self) -> dict[str, Any]:
        """Leaves `UNSTATED` out, so that a copy finds it on the class and still has it."""
        return {name: value for name, value in vars(self).items() if value is not UNSTATED}

    @property
    def is_multilabel(self) -> bool:
        """Whether each output is its own yes or no."""
        return self.task == "multilabel"

    @property
    def dtype(self) -> torch.dtype:
        """The type of the network's weights, and so of its input. It is float32 for a function."""
        weights = self.network.parameters() if isinstance(self.network, nn.Module) else ()
        return next((w.dtype for w in weights if w.is_floating_point()), torch.float32)

    def normalise(self, inputs: Inputs) -> Tensor:
        """Returns the batch that the network takes for `inputs`, which are cropped RGB in 0..1.

        Example:
            >>> import torch
            >>> model = zqba.Model(torch.nn.Flatten(), channels="grey")
            >>> model.normalise(torch.ones(2, 3, 8, 8)).shape
            torch.Size([2, 1, 8, 8])
        """
        if self.channels == "grey":
            grey = (inputs * inputs.new_tensor(LUMA).view(3, 1, 1)).sum(dim=1, keepdim=True)
            if not inputs.requires_grad:  # A grey image has 8 bits, but rounding has no gradient.
                grey = grey.mul(255).round().div(255)
            mean, std = grey_statistics(self.preprocessing)
            return (grey - mean) / std
        return self.preprocessing.normalise(inputs.flip(1) if self.channels == "bgr" else inputs)

    def input_in_words(self) -> str:
        """Returns the steps from an image to the network's input, as `zqba check` prints them.

        Example:
            >>> zqba.Model(print, zqba.Preprocessing(crop=224), channels="bgr").input_in_words()
            "each image's own size, centre crop 224x224, BGR in 0..1"
        """
        own, steps = self.preprocessing, ["each image's own size"]
        if isinstance(own.resize, int):
            steps = [f"short side to {own.resize} ({own.interpolation})"]
        elif own.resize:
            steps = [f"resized to {own.resize[0]}x{own.resize[1]} ({own.interpolation})"]
        if own.crop:
            height, width = np.broadcast_to(own.crop, 2)
            steps.append(f"centre crop {height}x{width}")
        colours = "grey" if self.channels == "grey" else (self.channels or "rgb").upper()
        if (own.mean, own.std) == (UNSTATED.mean, UNSTATED.std):
            return ", ".join([*steps, f"{colours} in 0..1"])
        if colours != "RGB":
            steps.append(colours)
        statistics = grey_statistics(own) if colours == "grey" else (own.mean, own.std)
        mean, std = (" ".join(f"{v:.4g}" for v in np.ravel(values)) for values in statistics)
        return ", ".join([*steps, f"mean {mean}", f"std {std}"])
