"""Whether padding photos to shared shapes, as on a GPU, weakens `refined`. See docs/speed.md."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import typer
from refined_speed import PHOTO_SURROGATE
from scipy.stats import sem
from strength_targets import predictions

import zqba
from zqba.attacks.working_size import common_size
from zqba.core.images import scaled_size
from zqba.data import open_images, readable_pictures
from zqba.models.runtime import Runtime, torch_settings
from zqba.models.sources import load_model
from zqba.models.target import Target

SCALE = 256
TARGETS = "mobilenetv2_100.ra_in1k", "vit_tiny_patch16_224.augreg_in21k_ft_in1k", "resnet18.tv_in1k"


@torch_settings()
def main(photos: Path) -> None:
    """Attacks the photos that need padding, with it and without, on a CPU."""
    rasters = [
        each.raster
        for each in readable_pictures(open_images(photos))
        if min(each.size) >= SCALE
        and common_size(each.size, SCALE) != scaled_size(each.size, SCALE)
    ]
    model = load_model(PHOTO_SURROGATE)
    # Its own crop would leave the padding out.
    uncropped = replace(model, preprocessing=replace(model.preprocessing, resize=(224, 224)))
    targets = [Target(f"timm:{name}", rasters[0], Runtime()) for name in TARGETS]

    def shares_changed() -> np.ndarray:
        done = zqba.perturb(rasters, surrogate=uncropped, steps=4, device="cpu", progress=False)
        return (predictions(targets, [image.pixels for image in done.images]) != clean).mean(axis=0)

    clean = predictions(targets, rasters)
    plain = shares_changed()
    with patch("zqba.attacks.refined.stand_in_size", lambda p, c: common_size(p.size, c.scale)):
        padded = shares_changed()
    print(f"{len(rasters)} photos: {padded.mean():.0%} padded, {plain.mean():.0%} not.")
    print(f"The standard error of the difference is {100 * sem(padded - plain):.1f} points.")


if __name__ == "__main__":
    typer.run(main)
