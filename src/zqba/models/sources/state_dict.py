"""`NETWORK:FILE`: plain weights for one of the paper's networks."""

import re

import torch

from zqba.models.checkpoints import with_weights
from zqba.models.model import Model
from zqba.models.networks import NETWORKS, network_named
from zqba.models.networks.spec import NetworkSpec
from zqba.models.sources.weight_files import read_weights
from zqba.models.sources.weights import named_as_in

LAST_LAYER = re.compile(r"(fc|classifier\.[16])\.(weight|bias)")


def load_state_dict(network: str, file: str) -> Model:
    network = network_named(network)
    with torch.device("meta"):
        names = NetworkSpec(network, 1, small_stem=False).build().state_dict()
    weights = named_as_in(names, read_weights(file).tensors)
    # If the last layer is missing, any number does: the comparison then names the key.
    outputs = next((len(w) for name, w in weights.items() if LAST_LAYER.fullmatch(name)), 1)
    stem = weights.get("conv1.weight", torch.empty(0))
    small_stem = NETWORKS[network].has_small_stem and stem.shape[2:] == (3, 3)
    return Model(with_weights(NetworkSpec(network, outputs, small_stem), weights))
