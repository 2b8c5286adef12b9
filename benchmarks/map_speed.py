"""Guided maps a second: zqba beside grad-cam and batched Captum. Run it on a quiet machine.

zqba is timed through `zqba.bank`, so its figure includes preparing the model and storing the
maps. The peers are timed on ready tensors. Weights and pixels are random, which costs the same.
"""

import copy
import warnings
from collections.abc import Callable

import torch
import torchvision
from captum.attr import GuidedBackprop
from pytorch_grad_cam import GuidedBackpropReLUModel
from timing import Job, images_per_second, print_heading, print_row
from torch import nn

import zqba


def cifar_resnet18() -> nn.Module:
    network = torchvision.models.resnet18(num_classes=10)
    network.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
    network.maxpool = nn.Identity()
    return network


def compare(name: str, build: Callable[[], nn.Module], side: int, count: int, batch: int) -> None:
    pixels = torch.randint(256, (count, 3, side, side), dtype=torch.uint8)
    inputs = pixels / 255
    network = build()
    with torch.no_grad():
        network(inputs[:batch])  # Real batch-norm statistics keep activations in a real range.
    network.eval()
    grad_cam = GuidedBackpropReLUModel(copy.deepcopy(network), "cpu")
    captum = GuidedBackprop(copy.deepcopy(network))

    def ours(precision: str) -> Job:
        return Job(
            lambda: zqba.bank(pixels, network, precision=precision, device="cpu", progress=False),
            count,
        )

    def captum_in_batches(size: int) -> Job:
        # A fixed class spares Captum the forward pass that finding the top logit would take.
        batches = inputs[: max(count // 4, size)].split(size)
        return Job(lambda: [captum.attribute(b, target=0) for b in batches], sum(map(len, batches)))

    jobs = {
        "auto": ours("auto"),
        "fp32": ours("fp32"),
        "grad-cam": Job(lambda: [grad_cam(image.clone()) for image in inputs[:16].split(1)], 16),
        **{f"captum {size}": captum_in_batches(size) for size in (batch // 4, batch)},
    }
    rates = images_per_second(jobs)
    best_captum = max(rate for job, rate in rates.items() if job.startswith("captum"))
    figures = rates["auto"], rates["fp32"], rates["grad-cam"], best_captum
    ratios = (f"{rates['auto'] / rate:.1f}x" for rate in figures[2:])
    print_row(name, *(f"{rate:,.0f}" for rate in figures), *ratios)


def main() -> None:
    warnings.filterwarnings("ignore", module="captum")
    torch.manual_seed(0)
    print_heading("Network", "zqba", "zqba, fp32", "grad-cam", "Captum", "vs grad-cam", "vs Captum")
    compare("ResNet-18, 32 px", cifar_resnet18, 32, count=384, batch=128)
    compare(
        "MobileNetV2, 32 px", lambda: torchvision.models.mobilenet_v2(num_classes=10), 32, 4096, 256
    )
    compare("ResNet-18, 224 px", torchvision.models.resnet18, 224, count=96, batch=16)


if __name__ == "__main__":
    main()
