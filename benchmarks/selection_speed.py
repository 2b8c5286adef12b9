"""The choice of a map by similarity, through `zqba.perturb`, for 32 px images."""

from functools import partial

import numpy as np
from materials import random_bank
from timing import Job, images_per_second, print_row

import zqba

MAPS = 10_000


def selection(rasters: np.ndarray) -> None:
    # Every pair is computed, so the time does not depend on what the bank's images show.
    bank = random_bank(MAPS, 32)
    perturb = partial(zqba.perturb, rasters, labels=np.arange(len(rasters)) % 10, progress=False)
    jobs = {
        select: Job(partial(perturb, bank=bank, select=select), len(rasters))
        for select in ("random", "most-similar-rmse", "most-similar-pearson", "most-similar-ssim")
    }
    for select, rate in images_per_second(jobs, rounds=1, warm_up=False).items():
        print_row(f"`zqba`, `--select {select}`, {MAPS:,} maps", f"{rate:,.0f}")


if __name__ == "__main__":
    selection(np.random.default_rng(0).integers(256, size=(1024, 32, 32, 3), dtype=np.uint8))
