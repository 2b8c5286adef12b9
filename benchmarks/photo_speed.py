"""`zqba perturb` on folders of JPEGs, beside Pillow only decoding them and writing them as PNGs."""

import os
import random
import shutil
import tempfile
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated

import memory
import PIL.Image
import typer
from command_speed import zqba_command
from timing import figure, print_heading, print_row

import zqba

MOSAICS = {"3 megapixels": (12, (2000, 1500)), "12 megapixels": (4, (4000, 3000))}
LARGEST = 8000, 6000
TILE = 500, 375  # The usual size of an ImageNet photo.
# Pillow's default is zlib's level 6. Huffman codes alone are its fastest way to compress at all.
PNG_SETTINGS = {
    "default": {},
    "fastest": {"compress_level": 1, "compress_type": zlib.Z_HUFFMAN_ONLY},
}


def write_mosaics(photos: Path, count: int, size: tuple[int, int], folder: Path) -> Path:
    """Tiles small photos into large JPEGs. An enlarged photo would have no fine detail."""
    files, choice = sorted(photos.glob("*/*")), random.Random(0).choice
    folder.mkdir()
    for number in range(count):
        mosaic = PIL.Image.new("RGB", size)
        for corner in product(range(0, size[0], TILE[0]), range(0, size[1], TILE[1])):
            with PIL.Image.open(choice(files)) as photo:
                mosaic.paste(photo.resize(TILE), corner)
        mosaic.save(folder / f"{number}.jpg", quality=90)
    return folder


def convert_with_pillow(folder: Path, output: Path, **settings: int) -> None:
    """Pillow releases the GIL as it decodes and encodes, so these threads use every core."""

    def convert(number: int, path: Path) -> None:
        with PIL.Image.open(path) as image:
            image.convert("RGB").save(output / f"{number}.png", **settings)

    output.mkdir()
    files = [path for path in folder.rglob("*") if path.is_file()]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(convert, range(len(files)), files))


def processor_seconds() -> float:
    """Of this process and of the commands that it has run."""
    return sum(os.times()[:4])


def beside_pillow(name: str, folder: Path, scratch: Path) -> None:
    """The call leaves out what the command pays once: starting Python and importing torch."""
    tools = {
        "`zqba perturb`": lambda output: zqba_command("perturb", folder, "-o", output),
        "`zqba.perturb`": lambda output: zqba.perturb(folder, output=output, progress=False),
    }
    for label, settings in PNG_SETTINGS.items():
        tools[f"Pillow, {label}"] = partial(convert_with_pillow, folder, **settings)
    seconds, busy, sizes = {}, {}, {}
    for tool, write in tools.items():
        started, was_busy = time.perf_counter(), processor_seconds()
        write(output := scratch / "output")
        seconds[tool], busy[tool] = time.perf_counter() - started, processor_seconds() - was_busy
        sizes[tool] = [path.stat().st_size for path in output.rglob("*.png")]
        shutil.rmtree(output)
    for tool, files in sizes.items():
        ratios = (f"{seconds[tool] / seconds[f'Pillow, {label}']:.2f}x" for label in PNG_SETTINGS)
        rate, megabytes = figure(len(files) / seconds[tool]), f"{sum(files) / 1e6:,.0f}"
        times = f"{seconds[tool]:.2f}", f"{busy[tool]:.2f}"
        print_row(f"{len(files)} of {name}", tool, *times, rate, *ratios, megabytes)


def main(
    photos: Annotated[Path, typer.Argument(help="Small JPEGs, in class folders.")],
    times: Annotated[int, typer.Option(help="Make each folder so many times as large.")] = 1,
) -> None:
    ratios = (f"Time against Pillow, {label}" for label in PNG_SETTINGS)
    times_taken = "Seconds", "Processor seconds"
    print_heading("JPEGs", "Tool", *times_taken, "Images a second", *ratios, "MB written")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        # Numba compiles or loads its loops on their first use.
        zqba.perturb(photos, limit=8, output=scratch / "warm-up", progress=False)
        memory.link_copies(photos, times, small := scratch / "small")
        beside_pillow("their own sizes", small, scratch)
        for name, (count, size) in MOSAICS.items():
            beside_pillow(name, write_mosaics(photos, times * count, size, scratch / name), scratch)
        largest = write_mosaics(photos, 1, LARGEST, scratch / "largest")
        peak = memory.peak_megabytes("perturb", largest, "-o", scratch / "output")
        print(f"\nPeak memory of `zqba perturb` on one photo of 48 megapixels: {peak:,.0f} MB")


if __name__ == "__main__":
    typer.run(main)
