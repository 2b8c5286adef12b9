"""Makes the folder 0.3.0. It runs only with that release of zqba: see README.md."""

import lzma
import shutil
import sys
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import PIL.Image
import torch

import zqba
from zqba.models.checkpoints import save_checkpoint

CLASSES = "cat", "dog", "fox"
MODEL = "checkpoint.safetensors"


def write_images(folder, each):
    """Grey noise with a tint of red, green or blue. Some tints are faint enough to attack."""
    random = np.random.default_rng(0)
    for channel, name in enumerate(CLASSES):
        Path(folder, name).mkdir(parents=True)
        for number in range(each):
            tint = (1 + number % 6) * np.eye(3)[channel]
            pixels = (random.normal(120, 20, (32, 32, 1)) + tint).astype(np.uint8)
            PIL.Image.fromarray(pixels).save(f"{folder}/{name}/{number}.png")
    Path(folder, "cat/damaged.png").write_bytes(b"\x89PNG")


@torch.no_grad()
def strongest_colour(network):
    """Sets a MobileNetV2 to name the strongest colour, with weights that are nearly all zero."""
    for number, (name, layer) in enumerate(network.named_modules()):
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.reset_parameters()
            # Values of its own, so that a test notices two layers that change places.
            layer.weight += number / 10_000
            layer.running_var += number / 5_000
        elif isinstance(layer, torch.nn.Linear):
            layer.weight.copy_(50 * torch.eye(*layer.weight.shape))
            layer.bias.zero_()
        elif isinstance(layer, torch.nn.Conv2d):
            layer.weight.zero_()
            block = network.get_submodule(".".join(name.split(".")[:2]))
            if getattr(block, "use_res_connect", False):
                continue  # Its shortcut already passes the colours on.
            centre, stride = layer.kernel_size[0] // 2, layer.stride[0]
            taps = slice(centre, centre + stride)
            for channel in range(3):
                layer.weight[channel, channel if layer.groups == 1 else 0, taps, taps] = stride**-2
    return network.state_dict()


def make(folder):
    write_images("many", 50)
    write_images("some", 6)
    trained = zqba.train("many", "mobilenetv2", epochs=1, precision="fp32")
    weights = strongest_colour(trained.model().network)
    save_checkpoint(replace(trained, weights=weights), Path(MODEL))
    (folder / f"{MODEL}.xz").write_bytes(lzma.compress(Path(MODEL).read_bytes()))

    zqba.bank("some", MODEL, limit=6, output=folder / "guided.safetensors")
    zqba.bank("many", MODEL, maps="learned", steps=20, output="learned.safetensors")
    shutil.copy("learned.safetensors", folder)
    zqba.perturb("some", attack="noise", max_linf=2, output="images")
    shutil.copytree("images", folder / "images")
    zqba.evaluate("images", MODEL, attack="learned", defence="jpeg:90", sweep=True, output="run")
    shutil.copytree("run", folder / "run")


if __name__ == "__main__":
    assert zqba.__version__ == "0.3.0"
    destination = Path(sys.argv[1]).resolve()
    destination.mkdir()
    with TemporaryDirectory() as scratch, chdir(scratch):
        make(destination)
