"""What `--fail-under` and `--fail-if-worse` say, and the status that they end with."""

import sys

from zqba.app.cli.exits import GATE_FAILED, exit_if_skipped
from zqba.core.progress import say
from zqba.evaluation.reports.overview import label_summaries, threat
from zqba.evaluation.results import Result, gate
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
    skipped, passed = run.skipped, []
    if accuracy is not None:
        too_low = gate.below(run, accuracy, ignore_skipped=True)
        _exit_if_failed(
            [f"{_accuracy(run, figures)}, below {accuracy:.2%}." for figures in too_low]
        )
        passed += [f"{_accuracy(run, worst)}." for worst in run.worst_case]
        passed.append(f"Passed: nothing within the budget is below {accuracy:.2%}.")
    if comparison and points is not None:
        worse = gate.worse_by(comparison, points, ignore_skipped=True)
        _exit_if_failed([_drop(run, found) for found in worse])
        passed += [_drop(run, found) for found in gate.gated_differences(comparison)]
        passed.append(f"Passed: there is no real drop of more than {points:g} points.")
        skipped = list(dict.fromkeys(image for each in comparison.runs for image in each.skipped))
    if skipped:
        say("The gate holds on the images that could be read, but cannot pass without the rest.")
    exit_if_skipped(skipped)
    errors = (f"{summary.headline()}." for summary in label_summaries(run).values())
    for line in (*errors, *passed, *(f"Warning: {doubt}" for doubt in run.doubts)):
        say(line)


def _exit_if_failed(failures: list[str]) -> None:
    for failure in failures:
        say(f"Failed: {failure}")
    if failures:
        sys.exit(GATE_FAILED)


def _accuracy(run: Run, figures: WorstCase | Result) -> str:
    where = _where(figures.attack) + threat(run)
    return f"{figures.target} has accuracy {figures.accuracy:.2%} {where}"


def _drop(run: Run, found: Difference) -> str:
    (old, new), most = found.accuracies, 100 * found.largest_drop
    return (
        f"{found.targets[1]} has accuracy {new:.2%} {_where(found.attack)}{threat(run)}, and "
        f"{found.targets[0]} had {old:.2%}. With 95% confidence, the drop is at most {most:.1f} "
        "points."
    )


def _where(attack: str) -> str:
    return "in the worst case" if attack == WorstCase.attack else f"under {attack}"
