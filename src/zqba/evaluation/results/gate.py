"""The two release gates: a lowest accuracy, and no real drop since an earlier run.

Each returns what fails, and an empty list only where the runs are positive evidence about every
target. In between, it raises `InputError`. That includes a pass that skipped images could turn
into a failure, unless the caller deals with those and sets `ignore_skipped`.
"""

from typing import TYPE_CHECKING

from zqba.core.errors import InputError, require_rate
from zqba.evaluation.results import Result, by_target
from zqba.evaluation.results.by_label import blind_targets, label_scores
from zqba.evaluation.results.hardening import hardenings
from zqba.evaluation.results.statistics import Verdict, verdict
from zqba.evaluation.results.worst_case import CLEAN, WorstCase, counts_in_worst_case
from zqba.models.surrogates.fit import doubt_about

if TYPE_CHECKING:
    from zqba.evaluation.results.comparison import Comparison, Difference
    from zqba.evaluation.results.run import Run

OUTDATED = (
    "A later `evaluate` into this run's folder failed or has not finished, so the run may be of an "
    "earlier model. Run that command again. To use this run anyway, delete .zqba-unfinished from "
    "its folder."
)


def below(run: Run, accuracy: float, *, ignore_skipped: bool = False) -> list[WorstCase | Result]:
    """Returns the figures that are lower than `accuracy`."""
    require_rate("--fail-under", accuracy)
    _require_evidence(run)
    gated = gated_figures(run)
    if failures := [figures for figures in gated if figures.accuracy < accuracy]:
        return failures
    _require_conclusive(run)
    share_read = gated[0].images / (gated[0].images + len(run.skipped))
    if not ignore_skipped and any(figures.accuracy * share_read < accuracy for figures in gated):
        raise _depends_on_skipped(run)
    return []


def worse_by(
    comparison: Comparison, points: float, *, ignore_skipped: bool = False
) -> list[Difference]:
    """Returns the drops that exceed `points` percentage points, and what chance explains."""
    if not 0 <= points <= 100:
        raise InputError(f"--fail-if-worse takes percentage points, 0 to 100, not {points}.")
    _require_comparable(comparison)
    gated = gated_differences(comparison)

    def judge(found: Difference, skipped: int = 0) -> Verdict:
        lost, gained = found.only_right_in
        return verdict(lost + skipped, gained, found.images + skipped, points / 100, len(gated))

    if failures := [found for found in gated if judge(found) == "worse"]:
        return failures
    for found in gated:
        if judge(found) == "too few images":
            raise InputError(
                f"{found.images:,} images are too few to tell whether {found.targets[1]} is worse "
                f"by more than {points:g} points: its drop could be as large as "
                f"{100 * found.largest_drop:.1f}. Evaluate both models on more images."
            )
    _require_room_to_fall(comparison, points / 100)
    _require_no_hidden_misses(comparison, points / 100)
    for run in comparison.runs:
        _require_conclusive(run)
    run = max(comparison.runs, key=lambda run: len(run.skipped))
    if not ignore_skipped and any(judge(found, len(run.skipped)) != "not worse" for found in gated):
        raise _depends_on_skipped(run)
    return []


def gated_figures(run: Run) -> list[WorstCase | Result]:
    """Returns what a gate judges: each worst case, and query and white-box attacks in budget."""
    others = (r for r in run.results if r.keeps_budget and not counts_in_worst_case(r))
    return [*run.worst_case, *others]


def gated_differences(comparison: Comparison) -> list[Difference]:
    keys = {(figures.target, figures.attack) for figures in gated_figures(comparison.runs[0])}
    return [found for found in comparison.differences if (found.targets[0], found.attack) in keys]


def _require_evidence(run: Run) -> None:
    """Refuses a run that says nothing about its targets under attack, for better or worse."""
    if run.outdated:
        raise InputError(OUTDATED)
    if run.results[0].metric != "accuracy":
        raise InputError(
            "A gate needs labels, since a model that always gives one answer would pass without "
            "them. Put the images in class folders, or give --labels."
        )
    for target, results in by_target(run.results).items():
        attacks = [r for r in results if r.keeps_budget and not r.control and not r.unaimed]
        if not attacks:
            raise InputError(
                f"{target} met only controls, or attacks that ignore the budget or cannot aim, so "
                "there is nothing to gate on. Leave --attack out to run the strongest test."
            )
        if not any(_changed_most_images(run, result) for result in attacks):
            raise InputError(
                f"The attacks on {target} left most images unchanged, so there is nothing to gate "
                "on. Allow a change with a lower --min-ssim or --min-jod, or a higher --max-linf "
                "or --weight."
            )


def _changed_most_images(run: Run, result: Result) -> bool:
    # Only the images that were right count, since a query attack leaves the others alone.
    rows = run.rows_of(result)
    changes = rows["linf"].filter(rows["clean_correct"]).to_numpy()
    return bool(2 * (changes > 0).sum() >= len(changes))


def _require_comparable(comparison: Comparison) -> None:
    """Refuses runs that are no evidence or unlike each other, and a target without a partner."""
    for run in comparison.runs:
        _require_evidence(run)
    if comparison.obstacles:
        raise InputError(
            f"The runs cannot be compared, because {comparison.obstacles[0]}. Evaluate both models "
            "with the same options and version, and with neither as the surrogate."
        )
    for side, run in enumerate(comparison.runs):
        judged = {found.targets[side] for found in gated_differences(comparison)}
        if unpaired := by_target(run.results).keys() - judged:
            raise InputError(
                f"There is nothing to compare {min(unpaired)} with. Give both runs the same "
                "targets, defences and attacks."
            )


def _require_room_to_fall(comparison: Comparison, allowed: float) -> None:
    """Refuses a pass where a worst case near 0, which cannot fall, hides a plainly worse model."""
    clean_rows = {found.targets: found for found in comparison.differences if found.attack == CLEAN}
    for found in (found for found in comparison.differences if found.attack == WorstCase.attack):
        right, clean = round(found.accuracies[0] * found.images), clean_rows[found.targets]
        if_all_were_lost = verdict(right, 0, found.images, allowed)
        when_clean = verdict(*clean.only_right_in, clean.images, allowed)
        if if_all_were_lost != "worse" and when_clean == "worse" and found.drop >= 0:
            raise InputError(
                f"The worst case of {found.targets[0]}, {found.accuracies[0]:.1%}, is too low "
                f"to show a drop, and {found.targets[1]} is {100 * clean.drop:.1f} points "
                "worse on clean images. Evaluate both under a smaller budget."
            )


def _require_no_hidden_misses(comparison: Comparison, allowed: float) -> None:
    """Refuses a pass where a label is missed far more often, and is too rare to lower accuracy."""
    before, after = map(label_scores, comparison.runs)
    for found in gated_differences(comparison):
        old, new = before.get(found.targets[0]), after.get(found.targets[1])
        if old is None or new is None:
            continue
        outputs = {new.name(output): output for output in new.thresholds}
        for output in (each for each in old.thresholds if old.name(each) in outputs):
            label, positives = old.name(output), old.truth[:, output]
            was = old.attacked[found.attack].yes[positives, output]
            now = new.attacked[found.attack].yes[positives, outputs[label]]
            counts = int((was & ~now).sum()), int((now & ~was).sum()), len(was)
            if len(was) and verdict(*counts, allowed, len(outputs)) == "worse":
                raise InputError(
                    f"The gate cannot pass. The accuracy of {new.target} hides that it misses "
                    f"{(~now).sum():,} of the {len(was):,} images of {label}, where {old.target} "
                    f"missed {(~was).sum():,}. To judge that, evaluate both with --from {label}."
                )


def _require_conclusive(run: Run) -> None:
    """Refuses a pass that the images, surrogates or target leave in doubt. A failure stands."""
    if absences := run.settings.get("absences"):
        raise InputError(
            f"The gate cannot pass, since images may be missing. {absences[0]} Restore the images, "
            "or remove those rows or folders."
        )
    overlaps = (hardening.doubt for hardening in hardenings(run).values())
    doubts = doubt_about(run.surrogate_fits), *blind_targets(run), *overlaps
    if doubt := next(filter(None, doubts), None):
        raise InputError(f"The gate cannot pass. {doubt}")


def _depends_on_skipped(run: Run) -> InputError:
    return InputError(
        f"The gate's outcome depends on {len(run.skipped):,} skipped images, such as "
        f"{run.skipped[0].id}. Repair or remove them, and evaluate again."
    )
