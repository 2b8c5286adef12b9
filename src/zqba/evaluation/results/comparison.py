"""Two runs on the same images, with a paired test of each difference."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from zqba.core.errors import InputError
from zqba.evaluation.results import Result, gate, regression, sign_test, wording
from zqba.evaluation.results.comparability import obstacles, paired_targets, require_same_images
from zqba.evaluation.results.run import Run
from zqba.evaluation.results.worst_case import WorstCase, counts_in_worst_case

SIGNIFICANCE = 0.05
CLEAN = "(clean)"


@dataclass(frozen=True)
class Difference:
    """The worst case, the clean images or one attack, in both runs. Rates are in 0..1."""

    targets: tuple[str, str]
    attack: str
    accuracies: tuple[float, float]
    only_right_in: tuple[int, int]  # The images that each run alone has right.
    p_value: float  # McNemar's exact test.
    images: int
    significant: bool = False  # At 5% over all the differences, by Holm's correction.

    @property
    def drop(self) -> float:
        """How much lower the second run's accuracy is."""
        return self.accuracies[0] - self.accuracies[1]

    @property
    def largest_drop(self) -> float:
        """The drop that the true one does not exceed, with 95% confidence."""
        return regression.largest_drop(*self.only_right_in, self.images)


@dataclass(frozen=True)
class Comparison:
    """What `report` found in two runs.

    Attributes:
        obstacles: Any reasons why neither run can be called better. If there is one, no difference
            is `significant`.
    """

    differences: Sequence[Difference]
    notes: Sequence[str]
    obstacles: Sequence[str]
    runs: tuple[Run, Run] = field(repr=False)

    @property
    def gated(self) -> list[Difference]:
        """The rows that a gate judges: each worst case, and any query or white-box attack."""
        keys = {(figures.target, figures.attack) for figures in gate.gated_figures(self.runs[0])}
        return [found for found in self.differences if (found.targets[0], found.attack) in keys]

    def worse_by(self, points: float) -> list[Difference]:
        """Returns what fails a regression gate. An empty list is a pass.

        The list has each `gated` row that is lower in the second run by more than `points`
        percentage points, and by more than chance explains.

        Raises:
            InputError: If the runs cannot be compared, are no evidence for a gate, or hold too
                few images to tell. Skipped images count against the second run.
        """
        failures = self.regressions(points)
        skipped = max(len(run.skipped) for run in self.runs)
        if skipped and not failures and set(self._verdicts(points, skipped)) != {"not worse"}:
            raise gate.depends_on_skipped(max(self.runs, key=lambda run: len(run.skipped)))
        return failures

    def regressions(self, points: float) -> list[Difference]:
        """As `worse_by`, but judged only on the images that could be read."""
        if not 0 <= points <= 100:
            raise InputError(f"--fail-if-worse takes percentage points, 0 to 100, not {points}.")
        self._require_evidence()
        judged = list(zip(self.gated, self._verdicts(points), strict=True))
        if failures := [found for found, verdict in judged if verdict == "worse"]:
            return failures
        for found in (found for found, verdict in judged if verdict == "too few images"):
            raise InputError(
                f"{found.images:,} images are too few to tell whether {found.targets[1]} is worse "
                f"by more than {points:g} points: its drop could be as large as "
                f"{100 * found.largest_drop:.1f}. Evaluate both models on more images."
            )
        self._require_room_to_fall(points)
        for run in self.runs:
            gate.require_conclusive(run)
        return []

    def _require_evidence(self) -> None:
        for run in self.runs:
            gate.require_evidence(run)
        if self.obstacles:
            raise InputError(
                f"The runs cannot be compared, because {self.obstacles[0]}. Evaluate both models "
                "with the same options and version, and with neither as the surrogate."
            )
        for side, run in enumerate(self.runs):
            judged = {found.targets[side] for found in self.gated}
            for target in wording.by_target(run.results).keys() - judged:
                raise InputError(
                    f"There is nothing to compare {target} with. Give both runs the same "
                    "targets, defences and attacks."
                )

    def _require_room_to_fall(self, points: float) -> None:
        """A worst case near 0 cannot get worse, and must not hide a model that plainly did."""
        clean_rows = {found.targets: found for found in self.differences if found.attack == CLEAN}
        for found in (found for found in self.gated if found.attack == WorstCase.attack):
            right, clean = round(found.accuracies[0] * found.images), clean_rows[found.targets]
            at_worst = regression.verdict(right, 0, found.images, points / 100)
            when_clean = regression.verdict(*clean.only_right_in, clean.images, points / 100)
            if at_worst != "worse" and when_clean == "worse" and found.drop >= 0:
                raise InputError(
                    f"The worst case of {found.targets[0]}, {found.accuracies[0]:.1%}, is too low "
                    f"to show a drop, and {found.targets[1]} is {100 * clean.drop:.1f} points "
                    "worse on clean images. Evaluate both under a smaller budget."
                )

    def _verdicts(self, points: float, skipped: int = 0) -> list[regression.Verdict]:
        gated = self.gated
        return [
            regression.verdict(
                found.only_right_in[0] + skipped,
                found.only_right_in[1],
                found.images + skipped,
                points / 100,
                len(gated),
            )
            for found in gated
        ]


def compare(first: Run, second: Run) -> Comparison:
    require_same_images(first, second)
    differences: list[Difference] = []
    targets = paired_targets(first, second)
    for ours, theirs in targets:
        by_attack = {result.attack: result for result in theirs}
        pairs = [(r, by_attack[r.attack]) for r in ours if r.attack in by_attack]
        names = ours[0].target, theirs[0].target
        differences += _worst_case_difference(first, ours, second, theirs)
        clean = first.correctness_of(ours[0])[0], second.correctness_of(theirs[0])[0]
        differences.append(_difference(names, CLEAN, *clean))
        differences += [
            _difference(names, a.attack, first.correctness_of(a)[1], second.correctness_of(b)[1])
            for a, b in pairs
        ]
    if all(difference.attack == CLEAN for difference in differences):
        raise InputError("These runs have no attack in common. Give both the same --attack.")
    if first.results[0].metric == "agreement":
        differences = [difference for difference in differences if difference.attack != CLEAN]
    reasons = list(dict.fromkeys(obstacles(first, second, targets)))
    notes = [f"There is no verdict, because {reason}." for reason in reasons]
    notes += _notes(first, second, differences)
    judged = differences if reasons else _corrected(differences)
    return Comparison(judged, notes, reasons, (first, second))


def _worst_case_difference(
    first: Run, ours: Sequence[Result], second: Run, theirs: Sequence[Result]
) -> list[Difference]:
    """Only where both runs take it over the same attacks, since each attack lowers it."""
    a, b = (list(filter(counts_in_worst_case, results)) for results in (ours, theirs))
    if not a or {result.attack for result in a} != {result.attack for result in b}:
        return []
    right = first.right_throughout(a)[1], second.right_throughout(b)[1]
    return [_difference((a[0].target, b[0].target), WorstCase.attack, *right)]


def _difference(targets: tuple[str, str], attack: str, a: np.ndarray, b: np.ndarray) -> Difference:
    only = int((a & ~b).sum()), int((b & ~a).sum())
    accuracies = float(a.mean()), float(b.mean())
    return Difference(targets, attack, accuracies, only, sign_test(*only), len(a))


def _corrected(differences: list[Difference]) -> list[Difference]:
    ranked = np.argsort([difference.p_value for difference in differences], kind="stable")
    for rank, index in enumerate(ranked):
        if differences[index].p_value > SIGNIFICANCE / (len(differences) - rank):
            break
        differences[index] = replace(differences[index], significant=True)
    return differences


def _notes(first: Run, second: Run, differences: Sequence[Difference]) -> Iterator[str]:
    yield (
        "p is from McNemar's exact test on the images that only one run has right. A difference "
        "is called real at 5% over all rows, by Holm's correction."
    )
    paired = {target for difference in differences for target in difference.targets}
    targets = {result.target for result in (*first.results, *second.results)}
    if left_out := sorted(targets - paired):
        yield f"Left out, with nothing to pair with in the other run: {', '.join(left_out)}."
    for mark, note in wording.NOTES.items():
        results = (*first.results, *second.results)
        marked = sorted({f"{r.attack} on {r.target}" for r in results if mark in wording.marks(r)})
        if marked:
            yield f"{mark.capitalize()} ({', '.join(marked)}): {note}"
