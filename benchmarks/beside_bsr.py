"""How soon `refined` flips as many photos as torchattack's BSR does. See docs/speed.md."""

import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import typer
from image_sets import read
from library_attacks import InTurn, library_attack
from refined_speed import PHOTO_SURROGATE
from strength_table import percentages
from strength_targets import PRETRAINED, predictions
from timing import print_heading, print_row

import zqba
from zqba.models.runtime import Runtime, torch_settings
from zqba.models.sources import load_model
from zqba.models.surrogates.objectives import OwnClasses
from zqba.models.surrogates.surrogate import Surrogate
from zqba.models.target import Target


@torch_settings()
def main(photos: Path, count: int = 24) -> None:
    """Both lead each photo away from the same ResNet-18's answer, within the default budget."""
    warnings.simplefilter("ignore")
    rasters, model = read(photos, limit=count).rasters, load_model(PHOTO_SURROGATE)
    targets = [Target(name, rasters[0], Runtime()) for name in PRETRAINED.values()]

    def bsr() -> Sequence[np.ndarray]:
        surrogate = Surrogate(model, rasters[0], Runtime())
        network, classes = InTurn({surrogate: OwnClasses({})}, ()), surrogate.logits_of(rasters)
        return library_attack("BSR", network, rasters, classes.argmax(dim=1))

    def refined(steps: int) -> Sequence[np.ndarray]:
        done = zqba.perturb(rasters, surrogate=model, steps=steps, progress=False)
        return [image.pixels for image in done.images]

    clean = predictions(targets, rasters)
    attacks: dict[str, Callable[[], Sequence[np.ndarray]]] = {
        f"`refined`, --steps {steps}": partial(refined, steps) for steps in (1, 2, 3, 4)
    }
    refined(1)  # A first call also compiles.
    print_heading("Attack", "Seconds a photo", *PRETRAINED, "Mean")
    for name, attack in (attacks | {"BSR": bsr}).items():
        started = time.perf_counter()
        attacked = attack()
        seconds = (time.perf_counter() - started) / len(rasters)
        print_row(
            name,
            f"{seconds:.3f}",
            *percentages((predictions(targets, attacked) != clean).mean(axis=1)),
        )


if __name__ == "__main__":
    typer.run(main)
