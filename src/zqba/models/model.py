"""A classifier together with what is needed to use it correctly."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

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
    """

    network: Network = field(repr=False)
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    classes: Sequence[str] | None = field(default=None, repr=False)
    name: str = ""
    offset: int = 0
    remote: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.preprocessing, Preprocessing):
            raise InputError("preprocessing must be a zqba.Preprocessing, not a transform.")
        if isinstance(self.classes, Mapping | str):
            raise InputError("classes must be a list of names, in the order of the outputs.")
        if self.classes is not None:
            object.__setattr__(self, "classes", tuple(map(str, self.classes)))
