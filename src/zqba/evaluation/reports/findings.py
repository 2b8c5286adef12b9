"""A closer look at one target of a run: which attack harmed it most, and in which classes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from zqba.evaluation.results import Result, by_target, correctness, true_classes
from zqba.evaluation.results.mistakes import by_harm, mistakes_by_attack
from zqba.evaluation.results.run import Run
from zqba.evaluation.results.statistics import wilson_interval
from zqba.evaluation.results.worst_case import WorstCase, counts_in_worst_case


class ClassHarm(NamedTuple):
    name: str
    images: int
    right: int  # When clean.
    flipped: int
    turns_into: list[tuple[str, int]]  # The wrong answers, with the commonest first.

    @property
    def interval(self) -> tuple[float, float]:
        """Of the share of the class's images that flipped."""
        return wilson_interval(self.flipped, self.images)


class Findings:
    """What the attacks did to one target.

    Attributes:
        results: Its results, with the most harmful attack first and the controls last.
        strongest: The most harmful attack that the worst case counts or, if it counts only
            controls, the most harmful other attack. It is a control only if no other one ran.
        leading: The figures to judge the target by: its worst case, if that counts `strongest`.
    """

    def __init__(self, run: Run, results: Sequence[Result]) -> None:
        self.run, self.results, self.target = run, by_harm(results), results[0].target
        self.worst_case = next((w for w in run.worst_case if w.target == self.target), None)
        self.strongest = min(
            self.results, key=lambda r: (r.control, not counts_in_worst_case(r), not r.keeps_budget)
        )
        self.leading: WorstCase | Result = self.strongest
        if self.worst_case and counts_in_worst_case(self.strongest):
            self.leading = self.worst_case
        records = {record["name"]: record for record in run.settings.get("targets", ())}
        self._class_names = records.get(self.target, {}).get("class_names", {})

    @cached_property
    def mistakes(self) -> dict[str, pa.Table]:
        return mistakes_by_attack(self.run, self.results)

    def class_names(self, outputs: str) -> list[str]:
        """Names the classes in a `truth` or an `answer` of `mistakes`."""
        return [self._class_names.get(output, output) for output in outputs.split()] or ["no label"]

    def weakest_classes(self) -> list[ClassHarm]:
        """Returns the classes in which images flipped. A multi-label target has none.

        They are ranked by the lower end of their `interval`, so that a class needs both a large
        share and enough images to come first.
        """
        rows, flips = self.run.rows_of(self.strongest), self.mistakes[self.leading.attack]
        if rows["clean_prediction"].null_count:
            return []
        truth, (was_right, _) = true_classes(rows), correctness(rows)
        images, right = np.bincount(truth), np.bincount(truth, was_right)
        wrong: dict[str, Counter[str]] = defaultdict(Counter)
        pairs = zip(flips["truth"].to_pylist(), flips["answer"].to_pylist(), strict=True)
        for output, answer in pairs:
            wrong[output][answer] += 1
        harms = (
            ClassHarm(
                self.class_names(output)[0],
                int(images[int(output)]),
                int(right[int(output)]),
                answers.total(),
                [(self.class_names(answer)[0], count) for answer, count in answers.most_common()],
            )
            for output, answers in wrong.items()
        )
        return sorted(harms, key=lambda harm: (-harm.interval[0], harm.name))


def findings_of(run: Run) -> dict[str, Findings]:
    return {target: Findings(run, results) for target, results in by_target(run.results).items()}
