"""Times the choice of a map by similarity, through `zqba.perturb`, for 32 px images."""

import argparse
import time

import numpy as np
import torch

import zqba
from zqba.images import Label


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--maps", type=int, default=10_000)
    options = parser.parse_args()
    # Every pair is computed, so the time does not depend on what the images show.
    random = np.random.default_rng(0)
    images = random.integers(256, size=(options.images, 32, 32, 3), dtype=np.uint8)
    bank = zqba.Bank(
        kind="guided",
        maps=torch.randn(options.maps, 3, 32, 32),
        labels=[Label(index=index % 10) for index in range(options.maps)],
        source_digests=[""] * options.maps,
        provenance={"surrogates": []},
        thumbnails=torch.randint(256, (options.maps, 3, 32, 32), dtype=torch.uint8),
    )
    labels = np.arange(options.images) % 10
    for select in ("random", "most-similar-rmse", "most-similar-pearson", "most-similar-ssim"):
        started = time.perf_counter()
        zqba.perturb(images, labels=labels, bank=bank, select=select, progress=False)
        print(f"{select}: {time.perf_counter() - started:.1f} s", flush=True)


if __name__ == "__main__":
    main()
