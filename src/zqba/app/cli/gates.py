"""What `--fail-under` and `--fail-if-worse` say, and the status that they end with."""

import sys
from collections.abc import Iterator

from zqba.app.cli.exits import GATE_FAILED, exit_if_skipped
from zqba.core.progress import say
from zqba.evaluation.results import gate
from zqba.evaluation.results.comparison import Comparison, Difference
from zqba.evaluation.results.run import Run
from zqba.evaluation.results.worst_case import WorstCase


def exit_by_gates(
    run: Run,
    accuracy: float | None,
    comparison: Comparison | None = None,
    points: float | None = None,
) -> None:
    """Returns only if every gate that was asked for passes, and no image was skipped."""
    failures = [] if accuracy is None else list(_too_low(run, accuracy))
    if comparison and points is not None and not failures:
        failures = list(map(_drop, comparison.regressions(points)))
    for failure in failures:
        say(f"Failed: {failure}")
    if failures:
        sys.exit(GATE_FAILED)
    runs = comparison.runs if comparison and points is not None else [run]
    if skipped := list(dict.fromkeys(image for each in runs for image in each.skipped)):
        say("The gate holds on the images that could be read, but cannot pass without the rest.")
    exit_if_skipped(skipped)
    if accuracy is not None:
        for worst in run.worst_case:
            say(f"{worst.target} has accuracy {worst.accuracy:.2%} in the worst case.")
        say(f"Passed: nothing within the budget is below {accuracy:.2%}.")
    if comparison and points is not None:
        for found in comparison.gated:
            say(_drop(found))
        say(f"Passed: there is no real drop of more than {points:g} points.")
    for doubt in run.doubts:
        say(f"Warning: {doubt}")


def _too_low(run: Run, accuracy: float) -> Iterator[str]:
    for low in gate.figures_below(run, accuracy):
        where = _where(low.attack)
        yield f"{low.target} has accuracy {low.accuracy:.2%} {where}, below {accuracy:.2%}."


def _drop(found: Difference) -> str:
    (old, new), most = found.accuracies, 100 * found.largest_drop
    return (
        f"{found.targets[1]} has accuracy {new:.2%} {_where(found.attack)}, and "
        f"{found.targets[0]} had {old:.2%}. With 95% confidence, the drop is at most "
        f"{most:.1f} points."
    )


def _where(attack: str) -> str:
    return "in the worst case" if attack == WorstCase.attack else f"under {attack}"
