"""All that is needed to build one of the networks, ready for its weights."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from zqba.core.images import LARGEST_THUMBNAIL
from zqba.models.networks import NETWORKS
from zqba.models.networks.resnet9 import ResNet9
from zqba.models.networks.wide_resnet import WideResNet

OWN_NETWORKS: dict[str, Callable[[int], nn.Module]] = {"wrn28-10": WideResNet, "resnet9": ResNet9}
SMALL_STEM_STRIDE = 8
# Blocks that start close to the identity make a deep network learn as fast as a shallow one.
FIRST_RESIDUAL_SCALE = 0.2


@dataclass(frozen=True)
class NetworkSpec:
    network: str  # A key of `NETWORKS`.
    outputs: int
    small_stem: bool = False  # A 3x3 stride-1 first convolution and no max-pool.

    @classmethod
    def for_images(cls, network: str, outputs: int, side: int) -> "NetworkSpec":
        """Gives a ResNet the small stem for CIFAR and not for Tiny ImageNet, as the paper does."""
        return cls(network, outputs, NETWORKS[network].has_small_stem and side <= LARGEST_THUMBNAIL)

    @property
    def stride(self) -> int:
        return SMALL_STEM_STRIDE if self.small_stem else NETWORKS[self.network].stride

    def build(self) -> nn.Module:
        """Builds the network with random weights, which it draws from torch's global generator."""
        from torchvision.models import get_model
        from torchvision.ops import SqueezeExcitation

        name = NETWORKS[self.network].torchvision_name
        if name is None:
            return OWN_NETWORKS[self.network](self.outputs)
        network: nn.Module = get_model(name, num_classes=self.outputs)
        if self.small_stem:
            network.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
            network.maxpool = nn.Identity()
        for block in filter(_is_residual, network.modules()):
            *_, last_norm = (
                layer
                for name, layer in block.named_modules()
                if isinstance(layer, nn.BatchNorm2d) and not name.startswith("downsample")
            )
            nn.init.constant_(last_norm.weight, FIRST_RESIDUAL_SCALE)
        for gate in (layer for layer in network.modules() if isinstance(layer, SqueezeExcitation)):
            # torchvision's first weights saturate these gates, and training keeps their norm.
            gate.fc1.reset_parameters()
        return network


def _is_residual(module: nn.Module) -> bool:
    return hasattr(module, "downsample") or getattr(module, "use_res_connect", False)
