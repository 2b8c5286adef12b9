"""Defaults and choices that the command and the Python API share. Nothing heavy is imported."""

import operator
from typing import Any, Literal, get_args

from zqba.errors import InputError

MIN_SSIM = 0.95
MAX_LINF = 16
WEIGHT = 0.4
REFINING_STEPS = 10  # For each surrogate that the user names.
AUTO_PASSES = 25  # For those of `--surrogate auto` together.
LEARNING_STEPS = 600
EPOCHS = 12
SWEPT_FLOORS = 0.99, 0.98, 0.97, 0.95, 0.93, 0.9
WHITE_BOX_ATTACK = "refined-white-box"
RESPONSE_TOLERANCE = 2e-3  # As a share of the range of a model's scores on two fixed pictures.

MODEL_FORMS = (
    "timm:NAME, torchvision:NAME, hf:NAME, a checkpoint, NETWORK:WEIGHTS, model.onnx, model.pt2, "
    "a TorchScript file, file.py:function or, for a target, a server's URL"
)

Precision = Literal["auto", "fp32"]
Selection = Literal[
    "random",
    "most-similar-rmse",
    "most-similar-ssim",
    "most-similar-pearson",
    "least-similar-rmse",
    "least-similar-ssim",
    "least-similar-pearson",
]
Profile = Literal["smoke", "cpu", "full"]


def require_choice(option: str, value: str, choices: object) -> None:
    """Holds a Python caller to a `Literal`, as the command's parser holds its users."""
    if value not in get_args(choices):
        raise InputError(
            f"{option} cannot be {value!r}. Choose from {', '.join(get_args(choices))}."
        )


def require_positive(option: str, value: int | None) -> None:
    if value is not None and value < 1:
        raise InputError(f"{option} must be at least 1, not {value}.")


def require_rate(option: str, value: float | None) -> None:
    if value is not None and not 0 <= value <= 1:
        raise InputError(f"{option} must be between 0 and 1, not {value}. For 80%, give 0.8.")


def whole_number(option: str, value: Any) -> int:
    """Python's own integer for any kind of integer, such as NumPy's."""
    try:
        return operator.index(value)
    except TypeError:
        raise InputError(f"{option} must be a whole number, not {value!r}.") from None
