"""Attacked images on disk: PNGs under their inputs' paths, and `manifest.json`."""

import math
import os
import posixpath
import unicodedata
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path

import numpy as np

from zqba.core.errors import InputError
from zqba.core.resuming import Arrays
from zqba.core.storage.atomic import is_system_file, shortened_stem
from zqba.core.storage.folders import IMAGE_FOLDER, folders_of
from zqba.data import Images
from zqba.data.streaming import Chunk, Stream
from zqba.evaluation.perturbing import Outputs, PerturbedImage, Perturber, perturbed_images

LONGEST_NAME = 255  # In bytes, on nearly every file system.


def require_apart(images: Images, output: Path, option: str = "-o") -> None:
    """Refuses an output that holds any of the inputs, or lies among them, even through a link."""
    folder = output.resolve()
    for source in images.paths:
        if (real := source.resolve()).is_relative_to(folder) or folder.is_relative_to(real):
            raise InputError(
                f"{output} and {source} overlap. Give {option} a folder apart from it."
            )


def write_images(
    stream: Stream, perturber: Perturber, output: Path, attack: Mapping[str, object]
) -> list[PerturbedImage]:
    """Builds the folder in the stream's journal, and moves it to `output` once it is whole."""
    names = png_names([entry.id for entry in stream.images.entries])
    staging, written = stream.journal.files, []

    label_fields = cache(asdict)

    def manifest_row(image: PerturbedImage) -> dict[str, object]:
        return {
            "id": image.id,
            "file": names[image.id],
            "label": image.label and label_fields(image.label),
            "ssim": image.ssim,
            "psnr": image.psnr if math.isfinite(image.psnr) else None,
            "linf": image.linf,
        } | ({} if image.jod is None else {"jod": image.jod})

    for chunk in perturber.chunks(stream):
        files = [names[entry.id] for entry in chunk.entries]
        paths = [staging / file for file in files]
        write, are_whole = partial(_write, chunk, paths), partial(_are_whole, paths)
        measures = stream.journal.cached(chunk.key, write, are_whole)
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
    """Names each image's file. `a.jpg` becomes `a.png` or, if that name is taken, `a.jpg.png`."""
    visible = {image_id: _unhidden(image_id) for image_id in ids}
    taken = {_as_file_systems_compare(folder.as_posix()) for folder in folders_of(visible.values())}
    if IMAGE_FOLDER.index_name in taken:
        raise InputError(
            f"The images have a folder named {IMAGE_FOLDER.index_name}, and the output needs that "
            "name for its list of images. Rename the folder."
        )
    names = {}
    # PNGs choose first, so they keep the names that they came with.
    for image_id in sorted(ids, key=lambda image_id: not image_id.endswith(".png")):
        longer = visible[image_id]
        name = longer if longer.endswith(".png") else posixpath.splitext(longer)[0] + ".png"
        while _as_file_systems_compare(name := _within_limit(name)) in taken:
            name = longer = f"{longer}.png"
        taken.add(_as_file_systems_compare(name))
        names[image_id] = name
    return names


def _write(chunk: Chunk[Outputs], paths: Sequence[Path]) -> Arrays:
    measures, pngs = chunk.compute()
    for folder in set(map(os.path.dirname, paths)):
        Path(folder).mkdir(parents=True, exist_ok=True)
    for path, png in zip(paths, pngs, strict=True):
        path.write_bytes(png)
    return measures | {"checksums": np.array(list(map(zlib.crc32, pngs)))}


def _are_whole(paths: Sequence[Path], written: Arrays) -> bool:
    found = [zlib.crc32(path.read_bytes()) if path.exists() else -1 for path in paths]
    return np.array_equal(found, written["checksums"])


def _unhidden(image_id: str) -> str:
    """Puts `_` before hidden names, since a reader of the output would pass over them."""
    parts = image_id.split("/")
    if not any(map(is_system_file, parts)):
        return image_id
    return "/".join(f"_{part}" if is_system_file(part) else part for part in parts)


def _within_limit(name: str) -> str:
    folder, slash, file = name.rpartition("/")
    if len(encoded := file.encode()) <= LONGEST_NAME:
        return name
    return f"{folder}{slash}{shortened_stem(file)}-{zlib.crc32(encoded):08x}.png"


def _as_file_systems_compare(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
