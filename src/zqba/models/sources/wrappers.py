"""The wrappers that only say how a network runs, and not what it computes."""

from typing import Any

from torch import nn
from torch.optim.swa_utils import AveragedModel

# Each passes images unchanged to its `module`, and only matters to training.
WRAPPERS = nn.DataParallel, nn.parallel.DistributedDataParallel, AveragedModel


def unwrapped(network: Any) -> Any:
    """The module inside `torch.compile`, `DataParallel` and their like."""
    # A hook or a subclass may change what a wrapper computes.
    if not isinstance(network, nn.Module) or network._forward_hooks or network._forward_pre_hooks:
        return network
    if "_orig_mod" in network._modules:
        return unwrapped(network._orig_mod)
    return unwrapped(network.module) if type(network) in WRAPPERS else network
