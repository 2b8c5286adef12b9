"""Two runs side by side, as cells and as a page."""

from collections.abc import Sequence

from zqba.evaluation.reports.templates import render, without_paths
from zqba.evaluation.results.comparison import Comparison, Difference


def comparison_page(comparison: Comparison, names: Sequence[str]) -> str:
    page = render("comparison.html", tables=tables(comparison), notes=comparison.notes, names=names)
    return without_paths(page, (result.target for run in comparison.runs for result in run.results))


def tables(comparison: Comparison) -> dict[str, list[dict[str, str]]]:
    """Rows of cells, under a title for each pair of targets."""
    by_title: dict[str, list[dict[str, str]]] = {}
    for difference in comparison.differences:
        title = "A: {}, B: {}".format(*difference.targets)
        by_title.setdefault(title, []).append(_cells(difference, comparison))
    return by_title


def _cells(difference: Difference, comparison: Comparison) -> dict[str, str]:
    first, second = difference.accuracies
    verdict = "no verdict" if comparison.obstacles else "not shown"
    if difference.significant:
        verdict = f"{'B' if second > first else 'A'} is better"
    return {
        "Attack": difference.attack,
        "A": f"{first:.1%}",
        "B": f"{second:.1%}",
        "B - A": f"{100 * (second - first):+.1f}",
        "Only A, B right": "{:,}, {:,}".format(*difference.only_right_in),
        "p": f"{difference.p_value:.2g}",
        "Difference": verdict,
    }
