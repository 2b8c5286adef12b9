"""The release gate. It passes only where a run is positive evidence about each of its targets."""

from typing import TYPE_CHECKING

from zqba.core.errors import InputError, require_rate
from zqba.evaluation.results import Result, correctness, wording
from zqba.evaluation.results.worst_case import WorstCase, counts_in_worst_case
from zqba.models.surrogates.fit import doubt_about

if TYPE_CHECKING:
    from zqba.evaluation.results.run import Run

OUTDATED = (
    "A later `evaluate` into this run's folder failed or has not finished, so the run may be of an "
    "earlier model. Run that command again. To use this run anyway, delete .zqba-unfinished from "
    "its folder."
)
UNLABELLED = (
    "A gate needs labels, since a model that always gives one answer would pass without them. "
    "Put the images in class folders, or give --labels."
)


def gated_figures(run: "Run") -> list[WorstCase | Result]:
    """Each worst case, and the query and white-box attacks that kept the budget."""
    others = (r for r in run.results if r.keeps_budget and not counts_in_worst_case(r))
    return [*run.worst_case, *others]


def figures_below(run: "Run", accuracy: float) -> list[WorstCase | Result]:
    """Returns what fails a gate at this accuracy, on the images that could be read.

    Raises:
        InputError: If the run is no evidence for a gate.
    """
    require_rate("--fail-under", accuracy)
    require_evidence(run)
    failures = [figures for figures in gated_figures(run) if figures.accuracy < accuracy]
    if not failures:
        require_conclusive(run)
    return failures


def require_evidence(run: "Run") -> None:
    """Refuses a run that says nothing about its targets under attack, for better or worse."""
    if run.outdated:
        raise InputError(OUTDATED)
    if run.results[0].metric != "accuracy":
        raise InputError(UNLABELLED)
    for target, results in wording.by_target(run.results).items():
        attacks = [result for result in results if result.keeps_budget and not result.control]
        if not attacks:
            raise InputError(
                f"{target} met only controls or attacks that ignore the budget, so there is "
                "nothing to gate on. Leave --attack out to run the strongest test."
            )
        if not any(_changed_most_images(run, result) for result in attacks):
            raise InputError(
                f"The attacks on {target} left most images unchanged, so there is nothing to gate "
                "on. Allow a change with a lower --min-ssim or a higher --max-linf or --weight."
            )


def require_conclusive(run: "Run") -> None:
    """A failure stands as it is, but a pass needs all the images and surrogates that fit them."""
    for absence in run.settings.get("absences", ()):
        raise InputError(
            f"The gate cannot pass, since images may be missing. {absence} Restore the images, or "
            "remove those rows or folders."
        )
    if doubt := doubt_about(run.surrogate_fits):
        raise InputError(f"The gate cannot pass. {doubt}")


def require_few_skipped(run: "Run", accuracy: float) -> None:
    """Refuses a pass that would be a failure if the targets were wrong on the skipped images."""
    images = run.results[0].images
    share_read = images / (images + len(run.skipped))
    if any(figures.accuracy * share_read < accuracy for figures in gated_figures(run)):
        raise depends_on_skipped(run)


def depends_on_skipped(run: "Run") -> InputError:
    return InputError(
        f"The gate's outcome depends on {len(run.skipped):,} skipped images, such as "
        f"{run.skipped[0].id}. Repair or remove them, and evaluate again."
    )


def _changed_most_images(run: "Run", result: Result) -> bool:
    """Of those that were right, since a query attack leaves the others alone."""
    rows = run.rows_of(result)
    right, _ = correctness(rows)
    return bool(2 * (rows["linf"].to_numpy()[right] > 0).sum() >= right.sum())
