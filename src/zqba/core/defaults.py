"""Defaults and choices that the command and the Python API share. Nothing heavy is imported."""

from typing import Literal

MIN_SSIM = 0.95
MAX_LINF = 16
INVISIBLE_JOD = 9.8  # About as visible as saving a photo as a JPEG of quality 90.
WEIGHT = 0.4
REFINING_STEPS = 10  # For each surrogate that the user names.
AUTO_PASSES = 25  # For those of `--surrogate auto` together.
TARGETED_EFFORT = 4  # An attack toward or from chosen classes gets so many times those passes.
LEARNING_STEPS = 600
CACHE_GIGABYTES = 4
EPOCHS, FINE_TUNING_EPOCHS, HARDENING_EPOCHS = 12, 6, 8
SWEPT_FLOORS = {
    "min_ssim": (0.99, 0.98, 0.97, 0.95, 0.93, 0.9),
    "min_jod": (9.9, 9.8, 9.7, 9.5, 9.25, 9.0),
}
WHITE_BOX_ATTACK = "refined-white-box"

MODEL_FORMS = (
    "timm:NAME, torchvision:NAME, hf:NAME, a checkpoint, NETWORK:WEIGHTS, model.onnx, model.pt2, "
    "a TorchScript file, file.py:function or, for a target, a server's URL"
)

BudgetName = Literal["paper", "invisible"]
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


# The switches that are on by default, each with the flag that turns it off.
NEGATED_FLAGS = {"use_labels": "--no-labels", "controls": "--no-controls", "checks": "--no-checks"}


def flag_of(keyword: str) -> str:
    """Returns the command's option for a keyword of a Python function."""
    irregular = NEGATED_FLAGS | {"from_class": "--from"}  # `from` cannot be a keyword in Python.
    return irregular.get(keyword, f"--{keyword.replace('_', '-')}")
