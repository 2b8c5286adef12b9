"""What `zqba train` writes: weights with their network, classes and preprocessing."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zqba.core.errors import InputError
from zqba.core.storage.tensor_files import TensorFormat
from zqba.models.model import Model
from zqba.models.networks.spec import NetworkSpec
from zqba.models.preprocessing import Preprocessing

CHECKPOINT = TensorFormat(
    "checkpoint", 1, "Make one with `zqba train`, or for a plain state dict give NETWORK:FILE."
)


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A trained network.

    Attributes:
        classes: A name for each output, unless the data only numbered them.
        training: The settings, and the accuracy on the validation split after each epoch.
    """

    spec: NetworkSpec
    weights: Mapping[str, Tensor] = field(repr=False)
    preprocessing: Preprocessing
    classes: Sequence[str] | None = field(repr=False)
    training: Mapping[str, Any]

    def model(self) -> Model:
        return Model(with_weights(self.spec, self.weights), self.preprocessing, self.classes)


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    contents = {
        "blueprint": asdict(checkpoint.spec),
        "preprocessing": asdict(checkpoint.preprocessing),
        "classes": checkpoint.classes,
        "training": checkpoint.training,
    }
    metadata = {key: json.dumps(value, default=_plain) for key, value in contents.items()}
    CHECKPOINT.write(path, checkpoint.weights, metadata)


def _plain(value: Any) -> Any:
    """A setting that was given as a path or a NumPy number, in a form that JSON has."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else os.fspath(value)


def load_checkpoint(path: Path) -> Checkpoint:
    with CHECKPOINT.reading(path) as (weights, metadata):
        return Checkpoint(
            NetworkSpec(**json.loads(metadata["blueprint"])),
            weights,
            Preprocessing(**json.loads(metadata["preprocessing"])),
            json.loads(metadata["classes"]),
            json.loads(metadata["training"]),
        )


def with_weights(spec: NetworkSpec, weights: Mapping[str, Tensor]) -> torch.nn.Module:
    """The network in eval mode. Every weight must be there, and no other."""
    with torch.device("meta"):
        network = spec.build()
    require_fit(network, weights, spec.network)
    network.to_empty(device="cpu").load_state_dict(weights, strict=False)
    return network.eval()


def require_fit(network: torch.nn.Module, weights: Mapping[str, Tensor], network_name: str) -> None:
    """Refuses weights unless they have the same names and shapes as those of the network."""
    expected = network.state_dict()
    # Batch norm's step counters change no output, and old files lack them.
    needed = {name for name in expected if not name.endswith("num_batches_tracked")}
    faults = [f"lack {name}" for name in expected if name in needed and name not in weights]
    faults += [f"have {name} too" for name in weights if name not in expected]
    faults += [
        f"have {name} shaped {tuple(weights[name].shape)}, not {tuple(expected[name].shape)}"
        for name in sorted(needed & weights.keys())
        if weights[name].shape != expected[name].shape
    ]
    if faults:
        raise InputError(
            f"These weights do not fit {network_name}: they {faults[0]}. Check the network's "
            "name, or build the model in a file.py:function."
        )
