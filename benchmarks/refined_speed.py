"""`refined` beside torchattack's DI-FGSM and beside its own bare passes. See docs/speed.md."""

import warnings
from pathlib import Path

import numpy as np
import torch
import torchattack
import typer
from materials import as_inputs, normalising, read
from timing import Job, figure, images_per_second, print_heading, print_ratio, print_row

import zqba
from zqba.data import open_images, readable_pictures
from zqba.models.runtime import Runtime, choose_device, torch_settings
from zqba.models.sources import load_model
from zqba.models.surrogates.surrogate import Surrogate

STEPS = 10
PHOTO_SURROGATE = "timm:resnet18.a1_in1k"


def beside_di_fgsm(name: str, source: object, rasters: np.ndarray, device: str, batch: int) -> None:
    """All see the network at the images' own size. DI-FGSM and the passes take this `batch`."""
    model, inputs = load_model(source), as_inputs(rasters).to(device)
    network = normalising(model).to(device)
    with torch.no_grad():
        batches = [(few, network(few).argmax(dim=1)) for few in inputs.split(batch)]
    attack = torchattack.DIFGSM(network, device=device, steps=STEPS)
    scaling = zqba.Preprocessing(mean=model.preprocessing.mean, std=model.preprocessing.std)
    unframed = zqba.Model(model.network, scaling)
    with torch_settings():
        surrogate = Surrogate(unframed, rasters[0], Runtime(device))

    @torch_settings()
    def bare_passes() -> None:
        for few in inputs.split(batch) * STEPS:
            leaf = few.detach().requires_grad_()
            gradient = surrogate.gradient(surrogate.logits(leaf).amax(dim=1), leaf)
        gradient.cpu()

    options = {"surrogate": unframed, "device": device, "progress": False}
    jobs = {
        "ours": lambda: zqba.perturb(rasters, steps=STEPS, **options),
        "torchattack's DI-FGSM": lambda: [attack(*few).cpu() for few in batches],
        "Its bare passes": bare_passes,
    }
    rates = images_per_second({name: Job(run, len(rasters)) for name, run in jobs.items()})
    for peer in list(jobs)[1:]:
        print_ratio(f"`refined`, {name}", rates["ours"], peer, rates[peer])


def by_default(name: str, rasters: list[np.ndarray], device: str) -> None:
    """Times all of `perturb` with the automatic surrogates, their loading and fitting included."""
    job = Job(
        lambda: zqba.perturb(rasters, attack="refined", device=device, progress=False), len(rasters)
    )
    print_row(name, figure(images_per_second({"": job}, rounds=1, warm_up=False)[""]))


def main(
    photos: Path,
    device: str | None = None,
    count: int = 32,
    batch: int = 4,
    cifar: tuple[Path, Path] | None = None,
    automatic: bool = False,
) -> None:
    """--cifar takes a folder of images and a checkpoint. The photos repeat to make up --count."""
    warnings.simplefilter("ignore")
    device = str(choose_device(device))

    def repeated(rasters: object) -> list[np.ndarray]:
        """Each copy is shifted, so that nothing can be reused."""
        return [np.roll(rasters[i % len(rasters)], i // len(rasters), 1) for i in range(count)]

    print_heading("Work", "zqba", "Beside", "Theirs", "Ratio")
    squares = np.stack(repeated(read(photos, count, 224)[0]))
    beside_di_fgsm("ResNet-18, 224 px", PHOTO_SURROGATE, squares, device, batch)
    if cifar:
        thumbnails = read(cifar[0], 4 * count)[0]
        beside_di_fgsm("ResNet-18, 32 px", cifar[1], thumbnails, device, 8 * batch)
    if automatic:
        print_heading("The default `refined`", "Images a second")
        by_default("Photos of 256 px", repeated(read(photos, count, 256)[0]), device)
        own_sizes = [p.raster for p in readable_pictures(open_images(photos, limit=count))]
        by_default("Photos at their own sizes", repeated(own_sizes), device)


if __name__ == "__main__":
    typer.run(main)
