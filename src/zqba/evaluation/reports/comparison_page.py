"""The page that shows two runs side by side."""

from collections.abc import Sequence

from zqba.evaluation.reports.overview import comparison_overview
from zqba.evaluation.reports.templates import render
from zqba.evaluation.results.comparison import Comparison


def comparison_page(comparison: Comparison, names: Sequence[str]) -> str:
    targets = [result.target for run in comparison.runs for result in run.results]
    return render("comparison.html", targets, overview=comparison_overview(comparison), names=names)
