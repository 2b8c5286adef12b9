"""How often `--fail-if-worse` fails, passes or cannot tell, on simulated pairs of runs.

Usage: python benchmarks/regression_gate.py
"""

from collections import Counter
from functools import cache

import numpy as np

from zqba.evaluation.results.statistics import verdict

PAIRS = 20_000
IMAGES = 100, 400, 2000
CHURN = 0.1  # The share of images that the new model gains, and loses, on top of any drop.
CASES = [(0, 0), (0, 5), (0, 10), (5, 0), (5, 2.5), (5, 5), (5, 10), (5, 22)]  # Allowed, true.


def outcomes(images: int, allowed: float, drop: float) -> str:
    chances = CHURN + drop, CHURN, 1 - 2 * CHURN - drop
    draws = np.random.default_rng(0).multinomial(images, chances, PAIRS).tolist()
    judge = cache(verdict)
    counts = Counter(judge(lost, gained, images, allowed) for lost, gained, _ in draws)
    order = "worse", "not worse", "too few images"
    return " / ".join(f"{100 * counts[name] / PAIRS:.1f}" for name in order)


def main() -> None:
    print("| POINTS | True drop |", *(f"{images:,} images |" for images in IMAGES))
    print("|---" * (2 + len(IMAGES)) + "|")
    for allowed, drop in CASES:
        cells = (f"{outcomes(images, allowed / 100, drop / 100)} |" for images in IMAGES)
        print(f"| {allowed} | {drop} |", *cells)


if __name__ == "__main__":
    main()
