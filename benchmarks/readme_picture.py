"""Draws the README's picture: the first two sample photos under both budgets, pixel for pixel."""

from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw
import skimage.data
import typer
from strength_targets import PRETRAINED

import zqba
from zqba.budget.visibility import jod
from zqba.core.images import stack
from zqba.models.outputs.classes import imagenet_classes, short_name
from zqba.models.runtime import Runtime
from zqba.models.target import Target

SHOWN, SIDE, CAPTION, GAP, ZOOM = 2, 256, 24, 6, 3


def sample_photos() -> list[np.ndarray]:
    names = "chelsea coffee astronaut rocket camera brick coins grass gravel hubble_deep_field"
    framing = zqba.Preprocessing(resize=SIDE, crop=SIDE, interpolation="bicubic")
    framed = (framing.frame(getattr(skimage.data, name)()) for name in names.split())
    return [np.broadcast_to(np.atleast_3d(photo), (SIDE, SIDE, 3)) for photo in framed]


def main(output: Path) -> None:
    photos = sample_photos()
    columns = {"Clean": photos[:SHOWN]}
    for title, budget in {"Invisible budget": "invisible", "Default budget": "paper"}.items():
        done = zqba.perturb(photos, attack="refined", budget=budget, limit=SHOWN)
        columns[title] = [image.pixels for image in done.images]
    target = Target(PRETRAINED["ResNet-50"], photos[0], Runtime())
    cell = SIDE + GAP, SIDE + CAPTION
    page = PIL.Image.new("RGB", (len(columns) * cell[0], (SHOWN + 1) * cell[1]), "white")
    for column, (title, rasters) in enumerate(columns.items()):
        answers = target.logits_of(rasters).argmax(dim=1).tolist()
        scores = jod(stack(photos[:SHOWN]), stack(rasters))
        panels = [
            (f"{title}, JOD {score:.1f}: {short_name(imagenet_classes()[answer])}", raster)
            for raster, score, answer in zip(rasters, scores, answers, strict=True)
        ]
        enlarged = rasters[SHOWN - 1].repeat(ZOOM, axis=0).repeat(ZOOM, axis=1)
        panels.append((f"Its centre, {ZOOM} times as large", enlarged[SIDE:-SIDE, SIDE:-SIDE]))
        for row, (caption, raster) in enumerate(panels):
            left, top = column * cell[0], row * cell[1]
            PIL.ImageDraw.Draw(page).text((left, top + GAP), caption, "black", font_size=12)
            page.paste(PIL.Image.fromarray(np.array(raster)), (left, top + CAPTION))
    page.save(output, optimize=True)


if __name__ == "__main__":
    typer.run(main)
