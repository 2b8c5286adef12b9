"""Two runs on the same images, with a paired test of each difference."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from zqba.core.errors import InputError
from zqba.evaluation.results import TAG_NOTES, Result, gate, statistics, tags_of
from zqba.evaluation.results.comparability import obstacles, paired_targets, require_same_images
from zqba.evaluation.results.run import Run, correct_by_attack
from zqba.evaluation.results.statistics import sign_test
from zqba.evaluation.results.worst_case import CLEAN, WorstCase, counts_in_worst_case

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Difference:
    """The worst case, the clean images or one attack, in both runs. Rates are in 0..1."""

    targets: tuple[str, str]
    attack: str
    accuracies: tuple[float, float]
    only_right_in: tuple[int, int]  # How many images each run alone has right.
    p_value: float  # Of McNemar's exact test.
    images: int
    significant: bool = False  # At 5% over all the differences, by Holm's correction.

    @property
    def drop(self) -> float:
        """How much lower the second run's accuracy is."""
        return self.accuracies[0] - self.accuracies[1]

    @property
    def largest_drop(self) -> float:
        """The drop that the true one does not exceed, with 95% confidence."""
        return statistics.largest_drop(*self.only_right_in, self.images)


@dataclass(frozen=True)
class Comparison:
    """What `report` found in two runs.

    Attributes:
        differences: For each pair of targets: the worst case, the clean images and each attack that
            both met. Each has the `targets`, the `attack`, both `accuracies`, the `p_value` of
            McNemar's exact test, and whether that is `significant` after Holm's correction.
        notes: Sentences on how to read the differences.
        obstacles: Any reasons why neither run can be called better. If there is one, no difference
            is `significant`.
        runs: The two runs.

    Example:
        >>> [difference.attack for difference in zqba.report("old", "new").differences[:2]]
        ['worst case', '(clean)']
    """

    differences: Sequence[Difference]
    notes: Sequence[str]
    obstacles: Sequence[str]
    runs: tuple[Run, Run] = field(repr=False)

    def worse_by(self, points: float) -> list[Difference]:
        """Applies the gate of `--fail-if-worse`.

        Args:
            points: By how many percentage points the second run's accuracy may be lower.

        Returns:
            Each difference, of a worst case or of a query or white-box attack, where it fell by
            more than that, and by more than chance explains. An empty list is a pass.

        Raises:
            InputError: If there are `obstacles`, if a run is no evidence (see `Run.below`), or if
                there are too few images to tell. Skipped images count against the second run.

        Example:
            >>> zqba.report("old", "old").worse_by(50)
            []
        """
        return gate.worse_by(self, points)

    def to_markdown(self) -> str:
        """Returns a summary without pictures, for a pull request or the page of a CI job.

        Example:
            >>> "worst case" in zqba.report("old", "new").to_markdown()
            True
        """
        from zqba.evaluation.reports.markdown import comparison_markdown

        return comparison_markdown(self)


def compare(first: Run, second: Run) -> Comparison:
    require_same_images(first, second)
    pairs = paired_targets(first, second)
    differences = [found for pair in pairs for found in _differences(first, second, *pair)]
    if all(difference.attack == CLEAN for difference in differences):
        raise InputError("These runs have no attack in common. Give both the same --attack.")
    reasons = list(dict.fromkeys(obstacles(first, second, pairs)))
    notes = [f"There is no verdict, because {reason}." for reason in reasons]
    notes += _notes([*first.results, *second.results], differences)
    if not reasons:
        _mark_significant(differences)
    return Comparison(differences, notes, reasons, (first, second))


def _differences(
    first: Run, second: Run, old: Sequence[Result], new: Sequence[Result]
) -> Iterator[Difference]:
    """Compares the results of a target in the first run with its partner's in the second."""
    before, after = correct_by_attack(first, old), correct_by_attack(second, new)
    # Every attack lowers a worst case, so two are comparable only over the same attacks.
    counted = [{r.attack for r in results if counts_in_worst_case(r)} for results in (old, new)]
    if not counted[0] or counted[0] != counted[1]:
        del before[WorstCase.attack]
    if old[0].metric == "agreement":  # A model always agrees with itself on clean images.
        del before[CLEAN]
    for attack in (attack for attack in before if attack in after):
        a, b = before[attack], after[attack]
        only = int((a & ~b).sum()), int((b & ~a).sum())
        targets, accuracies = (old[0].target, new[0].target), (float(a.mean()), float(b.mean()))
        yield Difference(targets, attack, accuracies, only, sign_test(*only), len(a))


def _mark_significant(differences: list[Difference]) -> None:
    """Applies Holm's step-down correction, in place."""
    ranked = np.argsort([difference.p_value for difference in differences], kind="stable")
    for rank, index in enumerate(ranked):
        if differences[index].p_value > SIGNIFICANCE / (len(differences) - rank):
            break
        differences[index] = replace(differences[index], significant=True)


def _notes(results: Sequence[Result], differences: Sequence[Difference]) -> Iterator[str]:
    yield (
        "B - A is in percentage points. The next column counts the images that only A has right, "
        "and then those that only B has. p is from McNemar's exact test on those two counts. A "
        "difference is called real at 5% over all rows, by Holm's correction."
    )
    paired = {target for difference in differences for target in difference.targets}
    if left_out := sorted({result.target for result in results} - paired):
        yield f"Left out, with nothing to pair with in the other run: {', '.join(left_out)}."
    for tag, note in TAG_NOTES.items():
        if tagged := sorted({f"{r.attack} on {r.target}" for r in results if tag in tags_of(r)}):
            yield f"{tag.capitalize()} ({', '.join(tagged)}): {note}"
