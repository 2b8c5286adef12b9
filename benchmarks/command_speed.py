"""The command as a whole process, beside the bare model calls."""

import subprocess
import sys
import tempfile
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import PIL.Image
import torch
from materials import as_inputs, normalising, read
from pytorch_grad_cam import GuidedBackpropReLUModel
from timing import Job, figure, images_per_second, print_ratio, print_row

from zqba.data import open_images
from zqba.models.sources import load_model

RESNET_50 = "timm:resnet50.a1_in1k"
PEER_IMAGES = 200  # A peer takes as long for each image, so a part of the set gives its rate.


def run(*words: object) -> None:
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)


def zqba_command(*words: object) -> None:
    run("-m", "zqba", *words)


def start_up() -> None:
    jobs = {
        "--help": Job(lambda: zqba_command("--help"), 1),
        "list": Job(lambda: zqba_command("list"), 1),
        "torch": Job(lambda: run("-c", "import torch"), 1),
    }
    rates = images_per_second(jobs, rounds=7)
    for word in ("--help", "list"):
        print_ratio(f"`zqba {word}`", rates[word], "`import torch`", rates["torch"])


def papers_attack(name: str, checkpoint: Path, folder: Path) -> None:
    network, inputs = normalising(load_model(checkpoint)), as_inputs(read(folder, PEER_IMAGES)[0])
    guided = GuidedBackpropReLUModel(network.requires_grad_(True), "cpu")

    def theirs() -> None:
        for image in inputs.split(1):
            guided(image.clone())
            with torch.no_grad():
                network(image), network(image)

    def ours() -> None:
        with tempfile.TemporaryDirectory() as scratch:
            bank = Path(scratch, "bank.safetensors")
            zqba_command("bank", folder, "--surrogate", checkpoint, "-o", bank)
            attack = "--attack", "zqba", "--no-controls", "--bank", bank
            zqba_command(
                "evaluate", folder, "--target", checkpoint, *attack, "-o", f"{scratch}/run"
            )

    jobs = {"theirs": Job(theirs, len(inputs)), "ours": Job(ours, len(open_images(folder)))}
    rates = images_per_second(jobs, rounds=1, warm_up=False)
    print_ratio(f"`bank`, `evaluate`, {name}", rates["ours"], "the authors' calls", rates["theirs"])


def write_photos(photos: Path, count: int, folder: Path) -> None:
    """`count` JPEGs of 256 x 256. Where there are too few photos, they repeat."""
    for number, (raster, name) in enumerate(
        islice(cycle(zip(*read(photos, count, 256), strict=True)), count)
    ):
        (folder / name).mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(raster).save(folder / name / f"{number}.jpg", quality=95)


def beside_forward_passes(folder: Path) -> None:
    network, count = normalising(load_model(RESNET_50)), len(open_images(folder))
    inputs = as_inputs(read(folder, PEER_IMAGES // 2, 224)[0])

    def forward(batch: int) -> Job:
        @torch.inference_mode()
        def twice() -> None:
            for few in inputs.split(batch):
                network(few), network(few)

        return Job(twice, len(inputs))

    def command() -> None:
        with tempfile.TemporaryDirectory() as scratch:
            attack = "--attack", "learned", "--no-controls"
            zqba_command("evaluate", folder, "--target", RESNET_50, *attack, "-o", scratch)

    peers = {f"two passes, batches of {batch}": forward(batch) for batch in (4, 10, 50)}
    rates = images_per_second(peers | {"ours": Job(command, count)}, rounds=1, warm_up=False)
    fastest = max(peers, key=rates.get)
    print_ratio("`evaluate`, `learned`, ResNet-50", rates["ours"], fastest, rates[fastest])


def perturbing(cifar: Path) -> None:
    """From files to files, with the default attack."""
    with tempfile.TemporaryDirectory() as scratch:
        job = Job(partial(zqba_command, "perturb", cifar, "-o", scratch), len(open_images(cifar)))
        (rate,) = images_per_second({"ours": job}, rounds=1, warm_up=False).values()
        print_row(f"`zqba perturb`, {job.images:,} CIFAR PNGs", figure(rate))
