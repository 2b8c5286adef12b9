"""What an evaluation found: a row per image, attack and target, and the figures drawn from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from zqba.evaluation.results.statistics import wilson_interval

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
        "clean_label_probability": pa.float64(),
        "label_probability": pa.float64(),
        "clean_prediction_probability": pa.float64(),
        "prediction_probability": pa.float64(),
        # For a binary or multi-label target, the probability of every output.
        "clean_probabilities": pa.list_(pa.float64()),
        "probabilities": pa.list_(pa.float64()),
        # For a multi-label target, these take the place of the label and the two predictions.
        "labels": pa.list_(pa.int32()),
        "clean_predictions": pa.list_(pa.int32()),
        "predictions": pa.list_(pa.int32()),
        "jod": pa.float64(),  # Null outside a sample, unless the budget bounds it.
    }
)
# What the tags that `tags_of` gives mean. "control" needs no note.
TAG_NOTES = {
    "ignores the budget": "these images may change by more than the budget allows.",
    "white-box": "the attack was prepared on this target's own weights, so it is not a transfer.",
    "shared weights": "the target began from the same weights as a surrogate. Anyone can download "
    "public weights, so that threat is real, but it is an easier one than an unrelated model.",
    "cannot aim": "this attack takes no notice of --toward, so it reaches that class only by luck.",
}


@dataclass(frozen=True)
class Result:
    """What one attack did to one target. Rates are in 0..1.

    Attributes:
        target, attack: Their names.
        images: How many images were scored.
        metric: "agreement" where there are no labels, and the clean prediction counts as correct.
        clean_accuracy, accuracy: The share of images that are correct before and after the attack.
        success_rate: The share of the correct images that flipped. None if none was correct.
        success_interval: The 95% Wilson interval of that share.
        ssim_min, ssim_mean: The lowest and the mean SSIM of the attacked images.
        psnr_mean: The mean PSNR in dB of the images that changed. None if none did.
        linf_max: The most that any value moved, in 8-bit levels.
        queries: How many images the attack showed to the target, in total.
        control: Whether the attack is a baseline, such as plain noise.
        keeps_budget: Whether the attack is held to the budget.
        white_box: Whether the attack was prepared on this very target.
        defence: The defence that the target is behind, if any.
        defence_cost: The clean accuracy that the defence loses or, without labels, the share of
            clean predictions that it changes.
        shares_weights_with: The surrogates that began from the same weights as the target.
        unaimed: Whether the run had a class to aim at, and this attack cannot aim.
        jod_mean, jod_min: How visible the change is: the mean and the lowest ColorVideoVDP score.
            10 is no difference. None in a run from before 0.4.0.
        jod_images: On how many images those were measured: a sample, or all under `min_jod`.
        jpeg_quality: The quality of a JPEG that is about as visible. None for a control.

    Example:
        >>> run = zqba.evaluate("photos", "model.py:build", attack="learned")
        >>> [result.attack for result in run.results if result.control]
        ['noise', 'checkerboard']
    """

    target: str
    attack: str
    images: int
    metric: Literal["accuracy", "agreement"]
    clean_accuracy: float
    accuracy: float
    success_rate: float | None
    success_interval: tuple[float, float]
    ssim_min: float
    ssim_mean: float
    psnr_mean: float | None
    linf_max: int
    queries: int
    control: bool
    keeps_budget: bool
    white_box: bool
    defence: str | None = None
    defence_cost: float | None = None
    shares_weights_with: tuple[str, ...] = ()
    unaimed: bool = False
    jod_mean: float | None = None
    jod_min: float | None = None
    jod_images: int = 0
    jpeg_quality: int | None = None


def summarise(rows: pa.Table) -> Result:
    """Returns the figures for the rows of one target and one attack."""
    ssim, psnr = rows["ssim"].to_numpy(), rows["psnr"].to_numpy()
    finite_psnr, jod = psnr[np.isfinite(psnr)], rows["jod"].drop_null().to_numpy()
    same_in_all_rows = "target", "attack", "control", "keeps_budget", "white_box"
    return Result(
        **{column: rows[column][0].as_py() for column in same_in_all_rows},
        **rates(*correctness(rows)),
        metric="agreement"
        if rows["label"].null_count and rows["labels"].null_count
        else "accuracy",
        ssim_min=float(ssim.min()),
        ssim_mean=float(ssim.mean()),
        psnr_mean=float(finite_psnr.mean()) if finite_psnr.size else None,
        linf_max=int(rows["linf"].to_numpy().max()),
        queries=int(rows["queries"].to_numpy().sum()),
        jod_mean=float(jod.mean()) if jod.size else None,
        jod_min=float(jod.min()) if jod.size else None,
        jod_images=jod.size,
    )


def rates(before: np.ndarray, after: np.ndarray) -> dict[str, Any]:
    """Returns the fields that follow from which images are correct before and after an attack."""
    flipped, flippable = int((before & ~after).sum()), int(before.sum())
    return {
        "images": len(before),
        "clean_accuracy": float(before.mean()),
        "accuracy": float(after.mean()),
        "success_rate": flipped / flippable if flippable else None,
        "success_interval": wilson_interval(flipped, flippable),
    }


def correctness(rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Returns which images the target got right before the attack, and which after it."""
    return rows["clean_correct"].to_numpy(), rows["correct"].to_numpy()


def true_classes(rows: pa.Table) -> np.ndarray:
    """Returns the labels or, without them, the clean predictions."""
    return np.asarray(rows["clean_prediction" if rows["label"].null_count else "label"])


def by_target(results: Iterable[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result.target, []).append(result)
    return groups


def tags_of(result: Result) -> list[str]:
    """Returns the words that warn a reader not to take this result for an ordinary transfer."""
    applies = {
        "control": result.control,
        "ignores the budget": not result.keeps_budget,
        "white-box": result.white_box,
        "shared weights": bool(result.shares_weights_with),
        "cannot aim": result.unaimed,
    }
    return [tag for tag in applies if applies[tag]]
