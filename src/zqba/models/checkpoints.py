"""What `zqba train` writes: weights with their network, classes and preprocessing."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from zqba.core.errors import InputError
from zqba.core.global_random import random_state_kept
from zqba.core.storage.tensor_files import TensorFormat
from zqba.models.model import Model
from zqba.models.networks.spec import NetworkSpec
from zqba.models.preprocessing import Preprocessing

CHECKPOINT = TensorFormat(
    "checkpoint", 1, "Make one with `zqba train`, or for a plain state dict give NETWORK:FILE."
)


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A network that `zqba.train` trained. It can be given wherever a model can, as can its file.

    Attributes:
        spec: Which network it is (`spec.network`), and its number of outputs (`spec.outputs`).
        weights: The state dict from the epoch that did best on the held-out images.
        preprocessing: The resize, crop and normalisation that it was trained with.
        classes: A name for each output, or None if the data only numbered them.
        training: The settings of the training, and under "validation_accuracy" the accuracy on
            the held-out images after each epoch.

    Example:
        >>> checkpoint = zqba.train("photos", "resnet9", epochs=1, progress=False)
        >>> checkpoint.spec.network, list(checkpoint.classes)
        ('resnet9', ['cat', 'dog', 'fox'])
    """

    spec: NetworkSpec
    weights: Mapping[str, Tensor] = field(repr=False)
    preprocessing: Preprocessing
    classes: Sequence[str] | None = field(repr=False)
    training: Mapping[str, Any]

    def model(self) -> Model:
        """Builds the network and loads the weights into it.

        Returns:
            The network, in eval mode on the CPU, with its preprocessing and class names.

        Raises:
            InputError: If a weight is missing, is left over or has the wrong shape.

        Example:
            >>> zqba.train("photos", "resnet9", epochs=1, progress=False).model().classes
            ('cat', 'dog', 'fox')
        """
        # Drawing random weights is slow, but timm's networks compute buffers that they never save.
        with torch.device("cpu" if self.spec.is_timm else "meta"), random_state_kept():
            network = self.spec.build()
        require_matching_weights(network, self.weights, self.spec.network)
        network = network if self.spec.is_timm else network.to_empty(device="cpu")
        network.load_state_dict(self.weights, strict=False)
        return Model(network.eval(), self.preprocessing, self.classes, source=self.spec.network)


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    contents = {
        "blueprint": checkpoint.spec.record(),
        "preprocessing": asdict(checkpoint.preprocessing),
        "classes": checkpoint.classes,
        "training": checkpoint.training,
    }
    metadata = {key: json.dumps(value) for key, value in contents.items()}
    CHECKPOINT.write(path, checkpoint.weights, metadata)


def load_checkpoint(path: Path) -> Checkpoint:
    with CHECKPOINT.reading(path) as (weights, metadata):
        return Checkpoint(
            NetworkSpec(**json.loads(metadata["blueprint"])),
            weights,
            Preprocessing(**json.loads(metadata["preprocessing"])),
            json.loads(metadata["classes"]),
            json.loads(metadata["training"]),
        )


def require_matching_weights(
    network: torch.nn.Module, weights: Mapping[str, Tensor], network_name: str
) -> None:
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
