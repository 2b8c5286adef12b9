"""What `harden` gains and costs, beside ART's PGD training. See docs/hardening.md."""

import time
from pathlib import Path

import torch
import typer
from art.defences.trainer import AdversarialTrainerMadryPGD
from art.estimators.classification import PyTorchClassifier
from materials import as_inputs, normalising, read
from timing import print_heading, print_row

import zqba
from zqba.core import defaults
from zqba.data import open_images
from zqba.models.sources import load_model

PGD_LEVELS, PGD_STEP_LEVELS = 8, 2  # Madry et al. (2018), with ART's seven steps.


def pgd_training(
    model: zqba.Model, folder: Path, count: int, epochs: int
) -> tuple[zqba.Model, float]:
    """Returns a copy that ART has trained on so many images, and the seconds that this took."""
    side, _ = model.preprocessing.framed_size((1, 1))
    rasters, names = read(folder, count, side)
    network = normalising(model).requires_grad_(True)
    labels = torch.tensor([model.classes.index(name) for name in names]).numpy()
    classifier = PyTorchClassifier(
        network,
        torch.nn.CrossEntropyLoss(),
        (3, side, side),
        len(model.classes),
        torch.optim.AdamW(network.parameters(), 5e-4),
        clip_values=(0, 1),
    )
    sizes = {"eps": PGD_LEVELS / 255, "eps_step": PGD_STEP_LEVELS / 255}
    trainer = AdversarialTrainerMadryPGD(classifier, epochs, 128 if side <= 64 else 32, **sizes)
    started = time.perf_counter()
    trainer.fit(as_inputs(rasters).numpy(), labels)
    framing = zqba.Preprocessing(side, side, "bicubic")
    return zqba.Model(network, framing, model.classes, "PGD"), time.perf_counter() - started


def main(
    folder: Path,
    model: str,
    output: Path,
    epochs: int = defaults.HARDENING_EPOCHS,
    mirror: bool = False,
    tested: int | None = None,
    pgd_images: int | None = None,
) -> None:
    """FOLDER holds `train` and `test`. With --pgd-images, ART's time comes from only so many."""
    started = time.perf_counter()
    hardened = zqba.harden(folder, model, output=output, epochs=epochs, mirror=mirror)
    seconds = time.perf_counter() - started
    print_heading(f"On {hardened.images} held-out images", "Before", "After")
    for test, before, after in hardened.table:
        print_row(test, f"{before:.1%}", f"{after:.1%}")

    count, targets = len(open_images(folder / "train")), [model, output]
    size = (pgd_images, 1) if pgd_images else (count, epochs)
    by_pgd, pgd_seconds = pgd_training(load_model(model), folder / "train", *size)
    pgd_seconds *= count * epochs / (size[0] * size[1])
    print(f"harden took {seconds:.0f} s, and PGD training takes {pgd_seconds:.0f} s.", flush=True)

    run = zqba.evaluate(
        folder / "test", targets if pgd_images else [*targets, by_pgd], limit=tested
    )
    print_heading("On test images", "Images", "Clean", "Worst case")
    for worst in run.worst_case:
        print_row(
            worst.target, worst.images, f"{worst.clean_accuracy:.1%}", f"{worst.accuracy:.1%}"
        )
    for result in run.results:
        print_row(result.target, result.attack, "", f"{result.accuracy:.1%}")


if __name__ == "__main__":
    typer.run(main)
