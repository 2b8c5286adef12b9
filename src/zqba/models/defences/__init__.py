"""Cheap changes to an image before a model sees it, such as `jpeg:75`.

This file stays free of heavy imports, so that the command can list the defences at once.
"""

from contextlib import suppress
from dataclasses import dataclass

from zqba.core.errors import InputError


@dataclass(frozen=True)
class DefenceKind:
    summary: str
    usual: float
    lowest: float
    highest: float
    whole: bool = False


DEFENCES = {
    "jpeg": DefenceKind("JPEG at a quality, as in jpeg:75", 75, 1, 100, whole=True),
    "resize": DefenceKind("Shrinking by a factor and back, as in resize:0.5", 0.5, 0.05, 1),
    "blur": DefenceKind("Gaussian blur with a sigma in pixels, as in blur:1", 1, 0.1, 20),
    "bits": DefenceKind("Fewer bits for each value, as in bits:4", 4, 1, 8, whole=True),
}


@dataclass(frozen=True)
class Defence:
    kind: str  # A key of `DEFENCES`.
    setting: float

    def __str__(self) -> str:
        return f"{self.kind}:{self.setting:g}"


def defence_named(text: str) -> Defence:
    name, _, setting = str(text).lower().partition(":")
    if name not in DEFENCES:
        raise InputError(f"There is no defence {name!r}. Choose from {', '.join(DEFENCES)}.")
    kind = DEFENCES[name]
    with suppress(ValueError):
        value = float(setting or kind.usual)
        if kind.lowest <= value <= kind.highest and (value.is_integer() or not kind.whole):
            return Defence(name, value)
    raise InputError(
        f"{name} takes a {'whole ' * kind.whole}number from {kind.lowest} to {kind.highest}, "
        f"as in {name}:{kind.usual}."
    )
