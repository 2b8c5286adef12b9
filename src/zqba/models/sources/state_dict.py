"""`NETWORK:FILE`: plain weights for one of the paper's networks. Nothing else is unpickled."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from zqba.errors import InputError, describe
from zqba.models.checkpoints import with_weights
from zqba.models.model import Model
from zqba.models.networks import NETWORKS, network_named
from zqba.models.networks.blueprint import Blueprint

SUFFIXES = (".pt", ".pth", ".tar", ".ckpt", ".bin", ".pkl", ".safetensors")
NESTING_KEYS = ("state_dict", "model_state_dict", "model", "net")
WRAPPER_PREFIX = re.compile(r"^((module|model|_orig_mod)\.)+")
LAST_LAYER = re.compile(r"(fc|classifier\.[16])\.(weight|bias)")


def load_state_dict(network: str, file: str) -> Model:
    network, weights = network_named(network), _read(Path(file).expanduser())
    # If the last layer is missing, any number does: the comparison then names the key.
    outputs = next((len(w) for name, w in weights.items() if LAST_LAYER.fullmatch(name)), 1)
    stem = weights.get("conv1.weight", torch.empty(0))
    small_stem = NETWORKS[network].has_small_stem and stem.shape[2:] == (3, 3)
    return Model(with_weights(Blueprint(network, outputs, small_stem), weights))


def _read(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give the path of the weights.")
    try:
        is_safetensors = path.suffix == ".safetensors"
        saved: Any = (
            load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
        )
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is damaged, or holds Python objects, which could run code as they load. "
            "Save only the weights: torch.save(model.state_dict(), FILE)."
        ) from error
    except Exception as error:  # Each of the formats has its own.
        raise InputError(f"{path} is damaged ({describe(error)}). Copy it again.") from error
    if isinstance(saved, Mapping):
        saved = next((saved[k] for k in NESTING_KEYS if isinstance(saved.get(k), Mapping)), saved)
    if not (isinstance(saved, Mapping) and all(isinstance(w, Tensor) for w in saved.values())):
        raise InputError(
            f"Cannot find a state dict in {path}. Save one alone, or under the key 'state_dict'."
        )
    return {WRAPPER_PREFIX.sub("", str(name)): weight for name, weight in saved.items()}
