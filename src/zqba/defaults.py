"""Defaults and choices that the command and the Python API share. Nothing heavy is imported."""

from typing import Literal, get_args

from zqba.errors import InputError

MIN_SSIM = 0.95
MAX_LINF = 16
WEIGHT = 0.4
REFINING_STEPS = 10
LEARNING_STEPS = 600

Precision = Literal["auto", "fp32"]
Selection = Literal["random"]


def require_choice(option: str, value: str, choices: object) -> None:
    """Holds a Python caller to a `Literal`, as the command's parser holds its users."""
    if value not in get_args(choices):
        raise InputError(f"{option} must be {' or '.join(get_args(choices))}, not {value!r}.")


def require_positive(option: str, value: int | None) -> None:
    if value is not None and value < 1:
        raise InputError(f"{option} must be at least 1, not {value}.")
