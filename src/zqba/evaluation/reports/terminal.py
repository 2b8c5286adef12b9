"""Results as tables for a terminal."""

from rich.console import Console
from rich.table import Column, Table

from zqba.core.progress import printable
from zqba.evaluation.reports.overview import Overview, comparison_overview, run_overview
from zqba.evaluation.results.comparison import Comparison
from zqba.evaluation.results.run import Run


def print_run(run: Run) -> None:
    _print(run_overview(run))


def print_comparison(comparison: Comparison) -> None:
    _print(comparison_overview(comparison))


def _print(overview: Overview) -> None:
    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
    if opening := [*overview.headlines, *overview.warnings]:
        console.print(*map(printable, opening), "", sep="\n", style="bold")
    for title, rows in overview.tables.items():
        first, *figures = rows[0]
        columns = (Column(heading, justify="right", overflow="fold") for heading in figures)
        table = Table(Column(first, overflow="fold"), *columns, box=None, padding=(0, 0, 0, 2))
        for cells in rows:
            table.add_row(*map(printable, cells.values()))
        console.print(printable(title), style="bold")
        console.print(table, "", soft_wrap=False)
    console.print(*map(printable, overview.notes), sep="\n")
