"""What the page says about one target, beyond its table."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import PIL.Image

from zqba.evaluation.reports import visibility
from zqba.evaluation.reports.overview import Cells, tagged_attack
from zqba.evaluation.results import Result, correctness, gallery, true_classes
from zqba.evaluation.results.run import Run
from zqba.evaluation.results.worst_case import is_query_attack

WEAKEST_SHOWN = 8


class TargetSection:
    """Looks closer at the strongest of the attacks in one target's `results`."""

    def __init__(self, run: Run, results: Sequence[Result]) -> None:
        target = results[0].target
        self.results = results
        self.worst_case = next((w for w in run.worst_case if w.target == target), None)
        # A real zero-query attack within the budget comes before any other, however strong.
        self.strongest = min(
            results,
            key=lambda r: (
                not r.keeps_budget,
                r.control,
                r.white_box or is_query_attack(r),
                r.accuracy,
            ),
        )
        self._rows = run.rows_of(self.strongest)
        attack = self.strongest.attack
        self._examples = [e for e in run.gallery if (e.target, e.attack) == (target, attack)]
        records = {record["name"]: record for record in run.settings["targets"]}
        self._class_names = records[target].get("class_names", {})

    def answer(self) -> Iterator[str]:
        """Yields sentences on what the strongest attack did, beside noise and informed attacks."""
        result = self.strongest
        yield (
            f"{result.metric.capitalize()} goes from {result.clean_accuracy:.1%} to "
            f"{result.accuracy:.1%} under {tagged_attack(result)}."
        )
        if result.success_rate is not None:
            low, high = result.success_interval
            predictions = "predictions" if result.metric == "agreement" else "correct predictions"
            interval = f"95% interval {low:.1%} to {high:.1%}"
            yield f"It flips {result.success_rate:.1%} of the {predictions} ({interval})."
        yield from filter(None, [visibility.sentence(result)])
        for other in self.results:
            leaves = f"leaves {other.accuracy:.1%}, flipping {other.success_rate or 0:.1%}"
            if other is not result and other.attack == "noise":
                yield f"Plain noise at the same budget {leaves}."
            elif other.keeps_budget and other.accuracy < result.accuracy:
                yield f"{tagged_attack(other)} goes further: it {leaves}."
        if all(other.attack != "noise" for other in self.results):
            yield "Noise was not run, so some of that may be what any change causes."

    def weakest_classes(self) -> Iterator[Cells]:
        """Yields a row for each of the classes in which the largest share of images flipped."""
        if self._rows["clean_prediction"].null_count:  # A multi-label target has its own table.
            return
        truth, (before, after) = true_classes(self._rows), correctness(self._rows)
        classes, groups, images = np.unique(truth, return_inverse=True, return_counts=True)
        right, still, flipped = (np.bincount(groups, w) for w in (before, after, before & ~after))
        # Shares are pulled towards a half, so that a class of one image does not top the list.
        ranked = np.argsort(-(flipped + 1) / (right + 2), kind="stable")
        for index in ranked[flipped[ranked] > 0][:WEAKEST_SHOWN]:
            yield {
                "Class": self.class_name(classes[index]),
                "Images": str(images[index]),
                "Clean": f"{right[index] / images[index]:.1%}",
                "Attacked": f"{still[index] / images[index]:.1%}",
            }

    def examples(self) -> Iterator[dict[str, Any]]:
        """Yields each gallery image's row, with its `png` in base64 and whether it is `small`."""
        for example in self._examples:
            position = self._rows["image"].index(example.image).as_py()
            (row,) = self._rows.slice(position, 1).to_pylist()
            small = PIL.Image.open(io.BytesIO(example.strip)).height < gallery.LONGEST_SIDE / 2
            yield row | {"png": base64.b64encode(example.strip).decode(), "small": small}

    def prediction(self, row: Mapping[str, Any], column: str) -> str:
        """Names the class in a row's `column`, or the labels that take its place."""
        outputs = row[f"{column}s"] if row[column] is None else [row[column]]
        return " and ".join(map(self.class_name, outputs)) or "no label"

    def class_name(self, output: int) -> str:
        return str(self._class_names.get(str(output), output))
