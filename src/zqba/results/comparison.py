"""Two runs on the same images, with a paired test of each difference."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from zqba.errors import InputError
from zqba.results import Result, sign_test, wording
from zqba.results.run import Run
from zqba.results.worst_case import WorstCase, counts_in_worst_case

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
    significant: bool = False  # At 5% over all the differences, by Holm's correction.


@dataclass(frozen=True)
class Comparison:
    differences: Sequence[Difference]
    notes: Sequence[str]


def compare(first: Run, second: Run) -> Comparison:
    _require_same_images(first, second)
    differences: list[Difference] = []
    for ours, theirs in _paired_targets(first, second):
        by_attack = {result.attack: result for result in theirs}
        pairs = [(r, by_attack[r.attack]) for r in ours if r.attack in by_attack]
        targets = ours[0].target, theirs[0].target
        differences += _worst_case_difference(first, ours, second, theirs)
        clean = first.correctness_of(ours[0])[0], second.correctness_of(theirs[0])[0]
        differences.append(_difference(targets, CLEAN, *clean))
        differences += [
            _difference(targets, a.attack, first.correctness_of(a)[1], second.correctness_of(b)[1])
            for a, b in pairs
        ]
    if all(difference.attack == CLEAN for difference in differences):
        raise InputError("These runs have no attack in common. Give both the same --attack.")
    if first.results[0].metric == "agreement":
        differences = [difference for difference in differences if difference.attack != CLEAN]
    return Comparison(_corrected(differences), list(_notes(first, second, differences)))


def _require_same_images(first: Run, second: Run) -> None:
    ours, theirs = (set(run.rows["image"].unique().to_pylist()) for run in (first, second))
    digests = {run.settings.get("images_digest") for run in (first, second)} - {None}
    if ours != theirs or len(digests) > 1:
        why = (
            f"{min(ours ^ theirs)} is in only one" if ours != theirs else "pixels or labels differ"
        )
        raise InputError(f"A paired test needs the same images, and {why}. Run both on one set.")
    if first.results[0].metric != second.results[0].metric:
        raise InputError("Only one of these runs has labels. Run both with them, or both without.")


def _paired_targets(first: Run, second: Run) -> list[tuple[list[Result], list[Result]]]:
    """Equal names pair. The rest do in their order, as an old model does with a new one."""
    ours, theirs = wording.by_target(first.results), wording.by_target(second.results)
    pairs = [(ours.pop(name), theirs.pop(name)) for name in list(ours) if name in theirs]
    if len(ours) == len(theirs):
        pairs += zip(ours.values(), theirs.values(), strict=True)
    if not pairs:
        raise InputError(
            "Cannot tell which targets to compare. Give both runs as many targets, or give "
            "those that belong together the same ,name=NAME."
        )
    return pairs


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
    return Difference(targets, attack, (float(a.mean()), float(b.mean())), only, sign_test(*only))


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
    ours, theirs = (
        {a["name"]: a for a in run.settings["attacks"][::-1]} for run in (first, second)
    )
    changed = {
        key
        for name in ours.keys() & theirs.keys()
        for key in ours[name].keys() & theirs[name].keys()
        if ours[name][key] != theirs[name][key]
    }
    if changed:
        yield (
            f"The attacks differ in {', '.join(sorted(changed))}, which may be all that the test "
            "has found."
        )
    paired = {target for difference in differences for target in difference.targets}
    targets = {result.target for result in (*first.results, *second.results)}
    if left_out := [*sorted(targets - paired), *sorted(ours.keys() ^ theirs.keys())]:
        yield f"Left out, with nothing to pair with in the other run: {', '.join(left_out)}."
    for mark, note in wording.NOTES.items():
        results = (*first.results, *second.results)
        marked = sorted({f"{r.attack} on {r.target}" for r in results if mark in wording.marks(r)})
        if marked:
            yield f"{mark.capitalize()} ({', '.join(marked)}): {note}"
