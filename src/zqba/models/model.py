"""A classifier together with what is needed to use it correctly."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from torch import Tensor, nn

from zqba.errors import InputError
from zqba.models.preprocessing import Preprocessing

Network = Callable[[Tensor], Any]


@dataclass(frozen=True, eq=False)
class Model:
    """A network with its preprocessing and class names.

    Attributes:
        network: A module or callable from a preprocessed float batch (N, 3, H, W) to scores.
        preprocessing: Without it, the network gets RGB in 0..1 at each image's own size.
        classes: A name for each output, with any synonyms after commas.
        name: What results call the model.
        offset: Added to a label's number to get its output: 1 with a background class in front,
            and -1 for labels that start at 1.
        remote: Whether each call leaves this machine. It is then shown only images to score.
        channels: What the network takes: "rgb", "bgr" or "grey". By default RGB, or grey where
            the network shows that it has one input channel.
        output: Which of several outputs has the scores: a position in a tuple, or a name.
        weights: The path of a state dict to load into a copy of the network.
        source_digest: A hash of the files that the model was read from. zqba's loaders set it.
    """

    network: Network = field(repr=False)
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    classes: Sequence[str] | None = field(default=None, repr=False)
    name: str = ""
    offset: int = 0
    remote: bool = False
    channels: Literal["rgb", "bgr", "grey"] | None = None
    output: int | str | None = None
    weights: str | os.PathLike[str] | None = None
    source_digest: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.preprocessing, Preprocessing):
            raise InputError("preprocessing must be a zqba.Preprocessing, not a transform.")
        if isinstance(self.classes, Mapping | str):
            raise InputError("classes must be a list of names, in the order of the outputs.")
        if self.classes is not None:
            object.__setattr__(self, "classes", tuple(map(str, self.classes)))

    @property
    def classifies(self) -> bool:
        """False for a backbone whose classifier layer was taken off, and which gives features."""
        return not _lacks_classifier(self.network)


def _lacks_classifier(network: object) -> bool:
    """timm says so. With torchvision's networks, people put `nn.Identity` in its place."""
    children = list(network.named_children()) if isinstance(network, nn.Module) else []
    name, last = children[-1] if children else ("", None)
    emptied = name in ("fc", "classifier", "head", "heads") and isinstance(last, nn.Identity)
    wraps_one = isinstance(network, nn.Sequential) and _lacks_classifier(last)
    return emptied or wraps_one or getattr(network, "num_classes", None) == 0
