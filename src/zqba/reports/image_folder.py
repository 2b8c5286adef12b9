"""Attacked images on disk: PNGs under their inputs' paths, and `manifest.json`."""

import io
import math
import os
import posixpath
import unicodedata
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
import PIL.Image

from zqba.datasets.streaming import Chunk, Stream, Work
from zqba.errors import InputError
from zqba.images import Picture
from zqba.journal import UNFINISHED, Arrays, kept, resumable
from zqba.outputs import IMAGE_FOLDER, folders_of
from zqba.results.perturbed import PerturbedImage, perturbed_images

Encoded = tuple[Arrays, Sequence[bytes]]  # A chunk's measures and PNGs.


def write_images(
    stream: Stream,
    encode: Work[Encoded],
    output: Path,
    job: Mapping[str, object],
    attack: Mapping[str, object],
) -> list[PerturbedImage]:
    for source in stream.images.paths:
        if _overlap(source.resolve(), output.resolve()):
            raise InputError(f"{output} and {source} overlap. Give -o a folder apart from it.")
    IMAGE_FOLDER.replaceable_files(output)
    names = png_names([entry.id for entry in stream.images.entries])
    written = []

    def manifest_row(image: PerturbedImage) -> dict[str, object]:
        return {
            "id": image.id,
            "file": names[image.id],
            "label": image.label and vars(image.label),
            "ssim": image.ssim,
            "psnr": image.psnr if math.isfinite(image.psnr) else None,
            "linf": image.linf,
        }

    with resumable(output / UNFINISHED, job) as staging:
        for chunk in stream.map(encode):
            files = [names[entry.id] for entry in chunk.entries]
            paths = [staging / file for file in files]
            measures = kept("files", partial(_write, chunk, paths), partial(_are_whole, paths))
            written += perturbed_images(chunk.entries, measures, ((output, f) for f in files))
        # An image that was written before a stop may have become unreadable since.
        for skipped in stream.skipped:
            (staging / names[skipped.id]).unlink(missing_ok=True)
        manifest = {
            "source": stream.images.name,
            "attack": attack,
            "images": written,
            "skipped": [asdict(skipped) for skipped in stream.skipped],
        }
        IMAGE_FOLDER.write_index(staging, manifest, as_json=manifest_row)
        IMAGE_FOLDER.publish(staging, output)
    return written


def png_names(ids: Sequence[str]) -> dict[str, str]:
    """`a.jpg` becomes `a.png` or, where that name is taken, `a.jpg.png`."""
    names, taken = {}, {_as_file_systems_compare(folder.as_posix()) for folder in folders_of(ids)}
    # PNGs choose first, so they keep the names that they came with.
    for image_id in sorted(ids, key=lambda image_id: not image_id.endswith(".png")):
        name = longer = image_id
        if not name.endswith(".png"):
            name = posixpath.splitext(name)[0] + ".png"
        while _as_file_systems_compare(name) in taken:
            name = longer = f"{longer}.png"
        taken.add(_as_file_systems_compare(name))
        names[image_id] = name
    return names


def as_png(picture: Picture) -> bytes:
    # Attacked pixels are too noisy to repay a search for repeats.
    options = {"compress_type": zlib.Z_RLE, "icc_profile": picture.colour_profile}
    PIL.Image.fromarray(picture.raster).save(encoded := io.BytesIO(), "PNG", **options)
    return encoded.getvalue()


def _write(chunk: Chunk[Encoded], paths: Sequence[Path]) -> Arrays:
    measures, pngs = chunk.outcome()
    for folder in set(map(os.path.dirname, paths)):
        Path(folder).mkdir(parents=True, exist_ok=True)
    sizes = [path.write_bytes(png) for path, png in zip(paths, pngs, strict=True)]
    return measures | {"bytes": np.array(sizes)}


def _are_whole(paths: Sequence[Path], written: Arrays) -> bool:
    sizes = [path.stat().st_size if path.exists() else -1 for path in paths]
    return np.array_equal(sizes, written["bytes"])


def _overlap(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)


def _as_file_systems_compare(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
