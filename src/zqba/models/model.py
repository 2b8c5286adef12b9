"""A classifier together with what is needed to use it correctly."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from zqba.core.errors import InputError, whole_number
from zqba.core.tensors import Inputs
from zqba.models.preprocessing import (
    Channels,
    Preprocessing,
    channels_named,
    grey_statistics,
    normalised,
)

Network = Callable[[Tensor], Any]

# The default, which differs from a `Preprocessing()` of the user's only by being this very object.
UNSTATED = Preprocessing()


class ForwardError(InputError):
    """The network could not take the batch that it was given."""


@dataclass(frozen=True, eq=False)
class Model:
    """A network with its preprocessing and class names.

    Attributes:
        network: A module or callable from a preprocessed float batch (N, 3, H, W) to scores.
        preprocessing: Without it, a timm network gets its own, and any other gets RGB in 0..1 at
            each image's own size.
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
        source_digest: A hash of the files that the model was read from. zqba's loaders set it.
        own_classes: The names that the model came with, where `classes` has replaced them.
        output_subset: The outputs that a shorter list of `classes` stands for. zqba sets it.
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
        if self.output is not None:
            is_name = isinstance(self.output, str)
            output = str(self.output) if is_name else whole_number("output", self.output)
            object.__setattr__(self, "output", output)

    def __getstate__(self) -> dict[str, Any]:
        """Leaves `UNSTATED` out, so that a copy finds it on the class and still has it."""
        return {name: value for name, value in vars(self).items() if value is not UNSTATED}

    def normalise(self, inputs: Inputs) -> Tensor:
        """From framed RGB in 0..1 to what the network takes."""
        return normalised(inputs, self.channels, self.preprocessing)

    def input_in_words(self) -> str:
        """The steps from an image to what the network takes."""
        if self.channels != "grey":
            return self.preprocessing.in_words((self.channels or "rgb").upper())
        mean, std = grey_statistics(self.preprocessing)
        return replace(self.preprocessing, mean=[mean], std=[std]).in_words("grey")
