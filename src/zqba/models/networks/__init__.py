"""The networks that zqba can train: those of the paper's Table 1, and a small, quick one.

This file stays free of heavy imports, so that the command can list the networks at once.
"""

import re
from dataclasses import dataclass

from zqba.core.errors import InputError


@dataclass(frozen=True)
class Architecture:
    summary: str
    torchvision_name: str | None
    stride: int = 32  # By how much it shrinks an image before its classifier.
    has_small_stem: bool = False  # Whether it has a variant for CIFAR, with a stride of 8.
    rate_share: float = 1  # The share of the usual learning rates at which it trains from scratch.
    has_norms: bool = True
    imagenet: str | None = None  # timm's name for the same network with ImageNet weights.


def _resnet(depth: int) -> Architecture:
    name = f"resnet{depth}"
    return Architecture(f"ResNet-{depth}", name, has_small_stem=True, imagenet=f"{name}.tv_in1k")


PAPER_NETWORKS = {
    "mobilenetv2": Architecture("MobileNetV2", "mobilenet_v2", imagenet="mobilenetv2_100.ra_in1k"),
    "efficientnet-b2": Architecture(
        "EfficientNet-B2",
        "efficientnet_b2",
        # At the full rates, its gates amplify a few images until they swamp batch norm.
        rate_share=0.25,
        imagenet="efficientnet_b2.ra_in1k",
    ),
    "resnet18": _resnet(18),
    "resnet50": _resnet(50),
    "wrn28-10": Architecture("WideResNet-28-10", None, stride=4),
    "resnet101": _resnet(101),
    "vgg19": Architecture("VGG19", "vgg19", rate_share=0.25, has_norms=False),
}
NETWORKS = PAPER_NETWORKS | {"resnet9": Architecture("ResNet-9", None, stride=8)}
TIMM_NAME = re.compile(r"timm:[\w.]+")  # Not its names for folders and repositories.


def network_named(name: str) -> str:
    """Returns the key in `NETWORKS` for any spelling, such as `mobilenet_v2` or `ResNet-18`."""
    for key, architecture in NETWORKS.items():
        if _letters(name) in (_letters(key), _letters(architecture.summary)):
            return key
    raise InputError(f"There is no network {name!r}. Choose from {', '.join(NETWORKS)}.")


def require_imagenet_weights(network: str) -> None:
    if NETWORKS[network].imagenet is None:
        choices = ", ".join(key for key, each in NETWORKS.items() if each.imagenet)
        raise InputError(
            f"{network} has no pretrained weights. Drop --pretrained, or choose from {choices}."
        )


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
