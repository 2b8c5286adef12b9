"""Cheap changes to an image before a model sees it, such as `jpeg:75`.

This file stays free of heavy imports, so that the command can list the defences at once.
"""

import pkgutil
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from zqba.core.errors import InputError, look_up

if TYPE_CHECKING:
    from PIL.Image import Image

    from zqba.core.tensors import Inputs


@dataclass(frozen=True)
class Defence(ABC):
    """A change to an image. A new defence is a subclass and a line in `DEFENCES`."""

    name: str
    setting: float

    def __str__(self) -> str:
        return f"{self.name}:{self.setting:g}"

    @abstractmethod
    def apply(self, image: Image) -> Image:
        """Returns the image as the defended model sees it."""

    def smooth(self, inputs: Inputs) -> Inputs:
        """Returns a differentiable stand-in for `apply`, whose gradient attacks follow."""
        return inputs

    def at_scale(self, scale: float) -> Self | None:
        """Returns the defence that does the same to a copy shrunk by `scale`, if any is needed."""
        return self if scale > 0.5 else None  # Shrinking averages away the errors of rounding.


@dataclass(frozen=True)
class DefenceKind:
    path: str  # "module:Class" in this package.
    summary: str
    usual: float
    lowest: float
    highest: float
    whole: bool = False


DEFENCES = {
    "jpeg": DefenceKind(
        "transforms:Jpeg", "JPEG at a quality, as in jpeg:75", 75, 1, 100, whole=True
    ),
    "resize": DefenceKind(
        "transforms:Resize", "Shrinking by a factor and back, as in resize:0.5", 0.5, 0.05, 1
    ),
    "blur": DefenceKind(
        "transforms:Blur", "Gaussian blur with a sigma in pixels, as in blur:1", 1, 0.1, 20
    ),
    "bits": DefenceKind(
        "transforms:Bits", "Fewer bits for each value, as in bits:4", 4, 1, 8, whole=True
    ),
}


def defence_named(text: str) -> Defence:
    """Returns the defence for a name with an optional setting, such as "jpeg" or "jpeg:60"."""
    name, _, setting = str(text).lower().partition(":")
    kind = look_up(DEFENCES, name, "defence")
    subclass: type[Defence] = pkgutil.resolve_name(f"{__name__}.{kind.path}")
    with suppress(ValueError):
        value = float(setting or kind.usual)
        if kind.lowest <= value <= kind.highest and (value.is_integer() or not kind.whole):
            return subclass(name, value)
    number = "whole number" if kind.whole else "number"
    raise InputError(
        f"{name} takes a {number} from {kind.lowest} to {kind.highest}, as in {name}:{kind.usual}."
    )
