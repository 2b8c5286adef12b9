"""What an evaluation found: a row per image, attack and target, and the figures drawn from them."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np
import pyarrow as pa

ROW_SCHEMA = pa.schema(
    {
        "image": pa.string(),
        "target": pa.string(),
        "attack": pa.string(),
        "label": pa.int32(),
        "clean_prediction": pa.int32(),
        "prediction": pa.int32(),
        "ssim": pa.float64(),
        "psnr": pa.float64(),
        "linf": pa.int32(),
        "queries": pa.int64(),
        "control": pa.bool_(),
        "keeps_budget": pa.bool_(),
        "white_box": pa.bool_(),
        # The criterion's verdicts on the clean and the attacked image. Every figure counts these.
        "clean_correct": pa.bool_(),
        "correct": pa.bool_(),
    }
)


@dataclass(frozen=True)
class Result:
    """One attack on one target. Rates are in 0..1."""

    target: str
    attack: str
    images: int
    metric: Literal["accuracy", "agreement"]  # Without labels, the clean prediction is the truth.
    clean_accuracy: float
    accuracy: float
    success_rate: float | None  # None where no clean image was classified correctly.
    success_interval: tuple[float, float]
    ssim_min: float
    ssim_mean: float
    psnr_mean: float | None  # Over the images that changed.
    linf_max: int
    queries: int
    control: bool
    keeps_budget: bool
    white_box: bool
    defence: str | None = None
    # Clean accuracy lost or, without labels, predictions changed.
    defence_cost: float | None = None
    # The surrogates whose weights the target was evidently fine-tuned from, or the reverse.
    shares_weights_with: tuple[str, ...] = ()


def true_classes(rows: pa.Table) -> np.ndarray:
    """The labels or, without them, the clean predictions."""
    column = "label" if rows["label"].null_count == 0 else "clean_prediction"
    return np.asarray(rows[column].to_numpy())


def correctness(rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Returns which images the target got right before the attack, and which after it."""
    return rows["clean_correct"].to_numpy(), rows["correct"].to_numpy()


def summarise(rows: pa.Table) -> Result:
    """The figures for the rows of one target and one attack."""
    labelled = rows["label"].null_count == 0
    right_before, right_after = correctness(rows)
    flipped, flippable = int((right_before & ~right_after).sum()), int(right_before.sum())
    ssim, psnr = rows["ssim"].to_numpy(), rows["psnr"].to_numpy()
    finite_psnr = psnr[np.isfinite(psnr)]
    return Result(
        target=rows["target"][0].as_py(),
        attack=rows["attack"][0].as_py(),
        images=len(rows),
        metric="accuracy" if labelled else "agreement",
        clean_accuracy=float(right_before.mean()),
        accuracy=float(right_after.mean()),
        success_rate=flipped / flippable if flippable else None,
        success_interval=wilson_interval(flipped, flippable),
        ssim_min=float(ssim.min()),
        ssim_mean=float(ssim.mean()),
        psnr_mean=float(finite_psnr.mean()) if finite_psnr.size else None,
        linf_max=int(rows["linf"].to_numpy().max()),
        queries=int(rows["queries"].to_numpy().sum()),
        control=rows["control"][0].as_py(),
        keeps_budget=rows["keeps_budget"][0].as_py(),
        white_box=rows["white_box"][0].as_py(),
    )


def wilson_interval(hits: int, trials: int, confidence: float = 0.95) -> tuple[float, float]:
    """Wilson's score interval for a rate, which stays honest near 0 and 1 and for few trials."""
    if trials == 0:
        return 0.0, 1.0
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    centre = (hits + z**2 / 2) / (trials + z**2)
    reach = z * math.sqrt(hits * (trials - hits) / trials + z**2 / 4) / (trials + z**2)
    return (centre - reach if hits else 0.0), (centre + reach if hits < trials else 1.0)


def sign_test(first: int, second: int) -> float:
    """How often a fair coin would split this unevenly, in either direction."""
    from scipy.special import bdtr

    return min(2 * float(bdtr(min(first, second), first + second, 0.5)), 1.0)
