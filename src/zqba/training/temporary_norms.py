"""Batch norm for the time of a training, in a network that has none.

Without it, what tells one image from another fades over VGG's nineteen layers, and a short
training learns nothing. Folded into those layers afterwards, it leaves the network as published.
"""

from typing import Any

from torch import nn
from torch.nn.utils import fuse_conv_bn_eval, fuse_linear_bn_eval


class Normalised(nn.Sequential):
    def __init__(self, layer: nn.Conv2d | nn.Linear) -> None:
        norm = nn.BatchNorm2d if isinstance(layer, nn.Conv2d) else nn.BatchNorm1d
        super().__init__(layer, norm(len(layer.weight)))


def add_norms(network: nn.Module) -> None:
    """Puts one after every layer with weights, but for the last."""
    for name, layer in list(network.named_modules())[:-1]:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            network.set_submodule(name, Normalised(layer))


def fold_norms(network: nn.Module) -> None:
    for name, layer in list(network.named_modules()):
        if isinstance(layer, Normalised):
            fuse: Any = (
                fuse_conv_bn_eval if isinstance(layer[0], nn.Conv2d) else fuse_linear_bn_eval
            )
            network.set_submodule(name, fuse(*layer.eval()))
