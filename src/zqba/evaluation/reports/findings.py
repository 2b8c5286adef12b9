"""What a run says about one target, beyond its table."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from zqba.evaluation.results import Result, correctness, gallery, true_classes, wording
from zqba.evaluation.results.run import Run
from zqba.evaluation.results.worst_case import WorstCase

WEAKEST_SHOWN = 8


class ClassScore(NamedTuple):
    name: str
    images: int
    clean_accuracy: float
    accuracy: float


class Shown(NamedTuple):
    image: str
    png: str  # In base64.
    small: bool
    before: str
    after: str
    ssim: float


@dataclass(frozen=True)
class Findings:
    run: Run
    results: Sequence[Result]  # Of one target.

    @property
    def strongest(self) -> Result:
        """Of the attacks that keep the budget and do not know the target, if there is one."""

        def rank(result: Result) -> tuple[bool, bool, bool, float]:
            informed = result.white_box or result.queries > 0
            return not result.keeps_budget, result.control, informed, result.accuracy

        return min(self.results, key=rank)

    @property
    def worst_case(self) -> WorstCase | None:
        return next((w for w in self.run.worst_case if w.target == self.results[0].target), None)

    def answer(self) -> list[str]:
        result, word = self.strongest, self.strongest.metric
        sentences = [
            f"{word.capitalize()} goes from {result.clean_accuracy:.1%} to {result.accuracy:.1%} "
            f"under {wording.attack_name(result)}."
        ]
        if result.success_rate is not None:
            low, high = result.success_interval
            right = "correct " * (word == "accuracy")
            sentences.append(
                f"It flips {result.success_rate:.1%} of the {right}predictions (95% interval "
                f"{low:.1%} to {high:.1%})."
            )
        for other in self.results:
            if other is not result and other.attack == "noise":
                sentences.append(f"Plain noise at the same budget {_leaves(other)}.")
            elif other.keeps_budget and other.accuracy < result.accuracy:
                sentences.append(f"{wording.attack_name(other)} goes further: it {_leaves(other)}.")
        if all(other.attack != "noise" for other in self.results):
            sentences.append("Noise was not run, so some of that may be what any change causes.")
        return sentences

    def weakest_classes(self) -> list[ClassScore]:
        """By the share that flips, pulled towards a half where a class has few images."""
        rows = self.run.rows_of(self.strongest)
        truth = true_classes(rows)
        classes, groups, images = np.unique(truth, return_inverse=True, return_counts=True)
        before, after = correctness(rows)
        right, still, flipped = (np.bincount(groups, w) for w in (before, after, before & ~after))
        ranked = np.argsort(-(flipped + 1) / (right + 2), kind="stable")
        return [
            ClassScore(
                self._name(classes[i]), images[i], right[i] / images[i], still[i] / images[i]
            )
            for i in ranked[flipped[ranked] > 0][:WEAKEST_SHOWN]
        ]

    def gallery(self) -> list[Shown]:
        result = self.strongest
        examples = [
            example
            for example in self.run.gallery
            if (example.target, example.attack) == (result.target, result.attack)
        ]
        rows = self.run.rows_of(result)
        shown = []
        for example in examples:
            (row,) = rows.slice(rows["image"].index(example.image).as_py(), 1).to_pylist()
            before, after = self._name(row["clean_prediction"]), self._name(row["prediction"])
            png = base64.b64encode(example.strip).decode()
            small = PIL.Image.open(io.BytesIO(example.strip)).height < gallery.LONGEST_SIDE / 2
            shown.append(Shown(example.image, png, small, before, after, row["ssim"]))
        return shown

    def _name(self, output: Any) -> str:
        targets = {target["name"]: target for target in self.run.settings["targets"]}
        names = targets[self.results[0].target].get("class_names", {})
        return str(names.get(str(output), output))


def _leaves(result: Result) -> str:
    return f"leaves {result.accuracy:.1%}, flipping {result.success_rate or 0:.1%}"
