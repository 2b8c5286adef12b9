"""Reading a state dict from the files that training scripts save. No code in them is run."""

import argparse
import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from zqba.core.errors import InputError, describe
from zqba.models.sources.torchscript import is_torchscript

SUFFIXES = (".pt", ".pth", ".tar", ".ckpt", ".bin", ".pkl", ".safetensors")
# Where timm keeps averaged weights, they are the ones that it validated and picked the best by.
NESTING_KEYS = ("state_dict_ema", "state_dict", "model_state_dict", "model", "net")
# Training scripts save their options and scores beside the weights. These types only hold values.
PLAIN_VALUES: list[Any] = [
    argparse.Namespace,
    type(Path()),
    np.dtype,
    np.float64().__reduce__()[0],
    *(type(np.dtype(kind)) for kind in ("float32", "float64", "int32", "int64")),
]


class WeightFile(NamedTuple):
    tensors: dict[str, Tensor]
    arguments: Mapping[str, Any]  # The options of the training script, where it saved them.


def read_weights(file: str | os.PathLike[str]) -> WeightFile:
    saved = _read(Path(file).expanduser())
    arguments = None
    if isinstance(saved, Mapping):
        arguments = saved.get("args")
        saved = next((saved[k] for k in NESTING_KEYS if isinstance(saved.get(k), Mapping)), saved)
    if not (isinstance(saved, Mapping) and all(isinstance(w, Tensor) for w in saved.values())):
        raise InputError(
            f"Cannot find a state dict in {file}. Save one alone, or under the key 'state_dict'."
        )
    tensors = {str(name): weight for name, weight in saved.items()}
    return WeightFile(tensors, vars(arguments) if isinstance(arguments, argparse.Namespace) else {})


def _read(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give the path of the weights.")
    if is_torchscript(path):
        raise InputError(f"{path} is a whole TorchScript model. Give its path alone as the model.")
    # Leaving the block disallows what it allowed, so it must not list what the host had allowed.
    allowed = torch.serialization.get_safe_globals()
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals([v for v in PLAIN_VALUES if v not in allowed]):
            return torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is damaged, or holds Python objects, which could run code as they load. "
            "Save only the weights: torch.save(model.state_dict(), FILE)."
        ) from error
    except Exception as error:  # Each of the formats has its own.
        raise InputError(f"{path} is damaged ({describe(error)}). Copy it again.") from error
