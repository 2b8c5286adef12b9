"""All that is needed to build one of the networks, ready for its weights."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, cast

from torch import nn
from torch.utils._pytree import tree_leaves

from zqba.core.images import LARGEST_THUMBNAIL
from zqba.core.library_errors import as_input_error
from zqba.models.networks import NETWORKS, TIMM_NAME
from zqba.models.networks.imagenet_weights import copy_features
from zqba.models.networks.resnet9 import ResNet9
from zqba.models.networks.wide_resnet import WideResNet

OWN_NETWORKS: dict[str, Callable[[int], nn.Module]] = {"wrn28-10": WideResNet, "resnet9": ResNet9}
SMALL_STEM_STRIDE = 8
HUB_ADVICE = "Check that huggingface.co can be reached."
TIMM_ADVICE = f"Check the name against timm.list_pretrained(). {HUB_ADVICE}"
# Blocks that start close to the identity make a deep network learn as fast as a shallow one.
FIRST_RESIDUAL_SCALE = 0.2


@dataclass(frozen=True)
class NetworkSpec:
    network: str  # A key of `NETWORKS`, or "timm:NAME".
    outputs: int
    small_stem: bool = False  # A 3x3 stride-1 first convolution and no max-pool.
    side: int | None = None  # That of a timm network's input, if it is not the usual one.

    @classmethod
    def for_images(cls, network: str, outputs: int, side: int | None) -> NetworkSpec:
        """Gives a ResNet the small stem for CIFAR and not for Tiny ImageNet, as the paper does."""
        if TIMM_NAME.fullmatch(network):
            return cls(network, outputs, side=side)
        assert side is not None
        return cls(network, outputs, NETWORKS[network].has_small_stem and side <= LARGEST_THUMBNAIL)

    @property
    def is_timm(self) -> bool:
        return bool(TIMM_NAME.fullmatch(self.network))

    def record(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    @property
    def stride(self) -> int:
        return SMALL_STEM_STRIDE if self.small_stem else NETWORKS[self.network].stride

    def build(self, *, pretrained: bool = False) -> nn.Module:
        """Builds the network, with random weights from torch's global generator.

        If it is `pretrained`, it has ImageNet weights instead, and a last layer of zeros.
        """
        if self.is_timm:
            return self._build_timm(self.network.removeprefix("timm:"), pretrained)
        network = self._build_random()
        if pretrained:
            name = NETWORKS[self.network].imagenet
            assert name is not None
            copy_features(self._build_timm(name, pretrained), network)
            _zero(list(network.modules())[-1])
        return network

    def _build_random(self) -> nn.Module:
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

    def _build_timm(self, name: str, pretrained: bool) -> nn.Module:
        import timm

        advice = TIMM_ADVICE if self.is_timm else HUB_ADVICE
        with as_input_error(f"Cannot load timm:{name}", advice):
            is_fixed = getattr(timm.models.get_pretrained_cfg(name), "fixed_input_size", False)
            sized: dict[str, Any] = {"img_size": self.side} if self.side and is_fixed else {}
            network: Any = timm.create_model(name, pretrained, num_classes=self.outputs, **sized)
        for head in tree_leaves(network.get_classifier()):
            _zero(head)
        return cast(nn.Module, network)


def _zero(head: nn.Module) -> None:
    """Zeroes a new last layer. A random one's errors would flow back, and spoil the others."""
    for weight in head.parameters():
        nn.init.zeros_(weight)


def _is_residual(module: nn.Module) -> bool:
    return hasattr(module, "downsample") or getattr(module, "use_res_connect", False)
