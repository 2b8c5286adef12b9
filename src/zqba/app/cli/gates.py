"""What `--fail-under` and `--fail-if-worse` say, and the status that they end with."""

import sys
from collections.abc import Sequence

from zqba.app.cli.exits import GATE_FAILED, exit_if_skipped
from zqba.core.errors import InputError
from zqba.core.progress import say
from zqba.evaluation.reports.markdown import gate_markdown
from zqba.evaluation.reports.overview import label_summaries, threat, where
from zqba.evaluation.results import Result, gate
from zqba.evaluation.results.comparison import Comparison, Difference
from zqba.evaluation.results.run import Run
from zqba.evaluation.results.worst_case import WorstCase

HOLDS_ON_THE_REST = (
    "The gate holds on the images that could be read, but cannot pass without the rest."
)


def exit_by_gates(
    run: Run,
    accuracy: float | None,
    comparison: Comparison | None = None,
    points: float | None = None,
    *,
    markdown: bool = False,
) -> None:
    """Returns only if every gate that was asked for passes, and no image was skipped.

    With `markdown`, the outcome is also printed as the last paragraph of a summary.
    """
    runs = comparison.runs if comparison and points is not None else (run,)

    def summarise(outcome: str, lines: Sequence[str]) -> None:
        if markdown:
            print(gate_markdown(outcome, lines, runs))

    try:
        failures, passed = _judge(run, accuracy, comparison, points)
    except InputError as no_evidence:
        summarise("The gate cannot tell.", [str(no_evidence)])
        raise
    if failures:
        summarise("The gate failed.", failures)
        for failure in failures:
            say(f"Failed: {failure}")
        sys.exit(GATE_FAILED)
    if skipped := list(dict.fromkeys(image for each in runs for image in each.skipped)):
        summarise("Images were skipped.", [HOLDS_ON_THE_REST])
        say(HOLDS_ON_THE_REST)
    exit_if_skipped(skipped)
    summarise("The gate passed.", passed)
    errors = (f"{summary.headline()}." for summary in label_summaries(run).values())
    for line in (*errors, *passed, *(f"Warning: {doubt}" for doubt in run.doubts)):
        say(line)


def _judge(
    run: Run, accuracy: float | None, comparison: Comparison | None, points: float | None
) -> tuple[list[str], list[str]]:
    """Returns what the first gate to fail says or, in second place, what they say if all pass."""
    passed = []
    if accuracy is not None:
        if too_low := gate.below(run, accuracy, ignore_skipped=True):
            return [f"{_accuracy(run, figures)}, below {accuracy:.2%}." for figures in too_low], []
        passed += [f"{_accuracy(run, worst)}." for worst in run.worst_case]
        passed.append(f"Passed: nothing within the budget is below {accuracy:.2%}.")
    if comparison and points is not None:
        if worse := gate.worse_by(comparison, points, ignore_skipped=True):
            return [_drop(run, found) for found in worse], []
        passed += [_drop(run, found) for found in gate.gated_differences(comparison)]
        passed.append(f"Passed: there is no real drop of more than {points:g} points.")
    return [], passed


def _accuracy(run: Run, figures: WorstCase | Result) -> str:
    return (
        f"{figures.target} has accuracy {figures.accuracy:.2%} {where(figures.attack)}{threat(run)}"
    )


def _drop(run: Run, found: Difference) -> str:
    (old, new), most = found.accuracies, 100 * found.largest_drop
    return (
        f"{found.targets[1]} has accuracy {new:.2%} {where(found.attack)}{threat(run)}, and "
        f"{found.targets[0]} had {old:.2%}. With 95% confidence, the drop is at most {most:.1f} "
        "points."
    )
