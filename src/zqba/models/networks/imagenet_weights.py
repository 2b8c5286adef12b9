"""ImageNet weights for the paper's networks, which timm holds under other names."""

import torch
from torch import Tensor, nn

# The usual stem shrinks an image, so the small one stands for it on an image enlarged so much.
ENLARGEMENT = 3


def copy_features(source: nn.Module, network: nn.Module) -> None:
    """Copies all but the last layer from another build of a network, with the same order."""
    theirs, ours = (list(each.state_dict().values())[:-2] for each in (source, network))
    if theirs[0].shape != ours[0].shape:
        theirs[0] = _for_small_stem(theirs[0])
    for given, weight in zip(theirs, ours, strict=True):
        weight.copy_(given)


def _for_small_stem(kernels: Tensor) -> Tensor:
    """Returns 3x3 kernels that respond to an image as 7x7 ones do to its bilinear enlargement."""
    distances = torch.arange(-3, 4)[:, None] / ENLARGEMENT - torch.arange(-1, 2)
    shares = (1 - distances.abs()).clamp(min=0)
    return shares.T @ kernels @ shares
