"""Guided maps a second: zqba beside batched Captum.

zqba is timed through `zqba.bank`, so its figure includes preparing the model and storing the
maps. Captum is timed on ready tensors. Weights and pixels are random, which costs the same.
"""

import copy
from collections.abc import Callable
from functools import partial

import torch
import torchvision
import typer
from captum.attr import GuidedBackprop
from timing import Job, images_per_second, print_ratio
from torch import nn

import zqba
from zqba.models.networks.spec import NetworkSpec


def compare(name: str, build: Callable[[], nn.Module], side: int, count: int, batch: int) -> None:
    pixels = torch.randint(256, (count, 3, side, side), dtype=torch.uint8)
    inputs = pixels / 255
    network = build()
    with torch.no_grad():
        network(inputs[:batch])  # Real batch-norm statistics keep activations in a real range.
    network.eval()
    captum = GuidedBackprop(copy.deepcopy(network))

    def captum_in_batches(size: int) -> Job:
        # A fixed class spares Captum the forward pass that finding the top logit would take.
        batches = inputs[: max(count // 4, size)].split(size)
        return Job(lambda: [captum.attribute(b, target=0) for b in batches], sum(map(len, batches)))

    peers = {f"Captum, batches of {size}": captum_in_batches(size) for size in (batch // 4, batch)}
    ours = Job(lambda: zqba.bank(pixels, network, device="cpu", progress=False), count)
    rates = images_per_second(peers | {"ours": ours})
    fastest = max(peers, key=rates.get)
    print_ratio(f"Guided maps, {name}", rates["ours"], fastest, rates[fastest])


def guided_maps(share: float = 1.0) -> None:
    """With a smaller `share` of the images it ends sooner, and zqba's start-up counts for more."""
    torch.manual_seed(0)
    small_resnet = NetworkSpec("resnet18", 10, small_stem=True).build
    mobilenet = partial(torchvision.models.mobilenet_v2, num_classes=10)
    compare("ResNet-18, 32 px", small_resnet, 32, count=int(1024 * share), batch=128)
    compare("MobileNetV2, 32 px", mobilenet, 32, count=int(8192 * share), batch=256)
    compare("ResNet-18, 224 px", torchvision.models.resnet18, 224, count=int(256 * share), batch=16)


if __name__ == "__main__":
    typer.run(guided_maps)
