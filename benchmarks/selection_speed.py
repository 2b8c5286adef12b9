"""The choice of a map by similarity, through `zqba.perturb`, for 32 px images."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import typer
from materials import random_bank, read
from timing import Job, images_per_second, print_row

import zqba
from zqba.core.images import stack

MAPS = 10_000


def selection(thumbnails: np.ndarray) -> None:
    """The bank has real images, since the time to choose by SSIM depends on what they show."""
    rasters, sources = np.split(thumbnails, [len(thumbnails) // 5])
    with_mirrored = np.resize([sources, sources[:, :, ::-1]], (MAPS, 32, 32, 3))
    bank = replace(random_bank(MAPS, 32), thumbnails=stack(with_mirrored).contiguous())
    perturb = partial(zqba.perturb, rasters, labels=np.arange(len(rasters)) % 10, progress=False)
    jobs = {
        select: Job(partial(perturb, bank=bank, select=select), len(rasters))
        for select in ("random", "most-similar-rmse", "most-similar-pearson", "most-similar-ssim")
    }
    for select, rate in images_per_second(jobs, rounds=1).items():
        print_row(f"`zqba`, `--select {select}`, {MAPS:,} maps", f"{rate:,.0f}")


def main(cifar_test: Path) -> None:
    selection(read(cifar_test, MAPS)[0])


if __name__ == "__main__":
    typer.run(main)
