"""Attacked images on disk: PNGs under their inputs' paths, and `manifest.json`."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import PIL.Image

from zqba.images import Picture


def png_names(ids: Sequence[str]) -> dict[str, str]:
    """`a.jpg` becomes `a.png` or, where that name is taken, `a.jpg.png`."""
    names, taken = {}, set()
    # PNGs choose first, so they keep the names that they came with.
    for image_id in sorted(ids, key=lambda image_id: not image_id.endswith(".png")):
        name, longer = str(PurePosixPath(image_id).with_suffix(".png")), image_id
        while _as_file_systems_compare(name) in taken:
            name = longer = f"{longer}.png"
        taken.add(_as_file_systems_compare(name))
        names[image_id] = name
    return names


def write_png(picture: Picture, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Attacked pixels are too noisy to repay slower compression.
    image = PIL.Image.fromarray(picture.raster)
    image.save(path, "PNG", compress_level=1, icc_profile=picture.colour_profile)


def _as_file_systems_compare(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
