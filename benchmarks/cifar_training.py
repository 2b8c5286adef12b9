"""Trains the CIFAR-10 networks that the strength benchmark attacks."""

from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F

from zqba.core.images import stack
from zqba.data import open_images, readable_pictures

BATCH = 128
EPOCHS = 8


def trained(build: Callable[[], nn.Module], class_folders: Path, cache: Path) -> nn.Module:
    """Trains for some minutes on two cores, unless the cache has the weights."""
    torch.manual_seed(0)
    network, file = build(), cache / f"{build.__name__}.safetensors"
    if not file.exists():
        pictures = list(readable_pictures(open_images(class_folders)))
        names = sorted({picture.label.name for picture in pictures})
        pixels = stack(picture.raster for picture in pictures).contiguous()
        train(network, pixels, torch.tensor([names.index(p.label.name) for p in pictures]))
        cache.mkdir(parents=True, exist_ok=True)
        save_file(network.state_dict(), file)
    network.load_state_dict(load_file(file))
    return network.eval()


def augment(images: Tensor) -> Tensor:
    """Flips half of the images and shifts each by up to four pixels."""
    count = len(images)
    images = torch.where(torch.rand(count, 1, 1, 1) < 0.5, images.flip(3), images)
    shifts = F.pad(images, (4, 4, 4, 4), mode="reflect").unfold(2, 32, 1).unfold(3, 32, 1)
    return shifts[torch.arange(count), :, torch.randint(9, (count,)), torch.randint(9, (count,))]


def train(network: nn.Module, pixels: Tensor, labels: Tensor) -> None:
    """One cycle of SGD. The last weights are kept, so no split is used for selection."""
    network.to(memory_format=torch.channels_last).train()
    optimiser = torch.optim.SGD(network.parameters(), 0.2, 0.9, weight_decay=5e-4, nesterov=True)
    steps = len(pixels) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 0.2, EPOCHS * steps, pct_start=0.2, anneal_strategy="linear"
    )
    for _ in range(EPOCHS):
        for chosen in torch.randperm(len(pixels))[: steps * BATCH].view(steps, BATCH):
            images = augment(pixels[chosen] / 255).contiguous(memory_format=torch.channels_last)
            with torch.autocast("cpu", torch.bfloat16):
                loss = F.cross_entropy(network(images), labels[chosen])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
    network.to(memory_format=torch.contiguous_format).eval()
