"""The default `evaluate` as a whole process, beside its bare passes. See docs/speed.md."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import typer
from timing import Job, images_per_second, print_heading, print_row

from zqba.core import defaults
from zqba.data import first_picture, open_images
from zqba.models.runner import Runner
from zqba.models.runtime import Runtime, torch_settings
from zqba.models.surrogates.surrogate import Surrogate
from zqba.models.target import Target
from zqba.training.surrogates.backbones import BACKBONES, load_backbone
from zqba.training.surrogates.sample import PHOTOS

FIRST, SECOND = "timm:resnet50.a1_in1k", "timm:efficientnet_b0.ra_in1k"
SCORED_VERSIONS = 5  # Of each photo: clean, and under two attacks and two controls.
BATCH = 4


def seconds_a_pass(model: Runner) -> float:
    """Backwards too, if it is a surrogate."""
    inputs = torch.rand(BATCH, 3, *model.model.preprocessing.framed_size((256, 256)))

    def run() -> None:
        if isinstance(model, Surrogate) and torch.is_grad_enabled():
            model.gradient(model.logits(inputs.requires_grad_()).amax(dim=1), inputs)
        else:
            model.logits(inputs)

    return 1 / images_per_second({"": Job(run, BATCH)})[""]


@torch_settings()
def bare_seconds(photos: Path, count: int) -> float:
    """Adds up the passes that the run cannot do without, from the time of each on a ready batch."""
    sample, runtime = first_picture(open_images(photos)).raster, Runtime()
    backbones = (load_backbone(each, for_thumbnails=False) for each in BACKBONES)
    surrogates = [Surrogate(backbone, sample, runtime) for backbone in backbones]
    attacking = sum(map(seconds_a_pass, surrogates)) * (defaults.AUTO_PASSES // len(surrogates))
    with torch.no_grad():
        fitting = sum(map(seconds_a_pass, surrogates))
        scoring = SCORED_VERSIONS * seconds_a_pass(Target(FIRST, sample, runtime))
    return (
        count * (attacking + scoring) + max(count, min(len(open_images(photos)), PHOTOS)) * fitting
    )


def main(photos: Path, count: int = 200) -> None:
    """PHOTOS has a folder for each WordNet id. The second run reuses the first one's attack."""
    print_heading("Work", "Seconds")
    print_row("The bare passes", f"{bare_seconds(photos, count):.0f}")
    with tempfile.TemporaryDirectory() as scratch:
        for work, target in {"The first run": FIRST, "A second, on a new model": SECOND}.items():
            options = "--limit", str(count), "--cache", f"{scratch}/cache", "-o", f"{scratch}/run"
            command = sys.executable, "-m", "zqba", "evaluate", photos, "--target", target, *options
            started = time.perf_counter()
            subprocess.run(command, check=True, stdout=sys.stderr)
            print_row(work, f"{time.perf_counter() - started:.0f}")


if __name__ == "__main__":
    typer.run(main)
