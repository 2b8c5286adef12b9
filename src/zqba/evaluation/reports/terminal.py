"""Results as tables for a terminal."""

from collections.abc import Iterable, Mapping, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from zqba.core.progress import printable
from zqba.evaluation.reports import charts, comparison_page
from zqba.evaluation.results import wording
from zqba.evaluation.results.comparison import Comparison
from zqba.evaluation.results.run import Run

Cells = Mapping[str, str]


def print_run(run: Run) -> None:
    tables: dict[str, Sequence[Cells]] = {}
    for target, group in wording.by_target(run.results).items():
        tables[wording.title(group[0])] = wording.rows(group)
        if curves := charts.sweep_curves(run, target):
            tables[f"{target}: {group[0].metric} by SSIM floor"] = [
                {"Attack": curve.attack} | {f"{x:g}": f"{y:.1%}" for x, y in curve.points}
                for curve in curves
            ]
    _print(tables, wording.notes(run.results, run.surrogate_fits), run.headlines)


def print_comparison(comparison: Comparison) -> None:
    _print(comparison_page.tables(comparison), comparison.notes)


def _print(
    tables: Mapping[str, Sequence[Cells]], notes: Iterable[str], headlines: Sequence[str] = ()
) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if headlines:
        console.print(*map(printable, headlines), "", sep="\n", style="bold", soft_wrap=True)
    for title, rows in tables.items():
        first, *figures = rows[0]
        columns = (Column(heading, justify="right", overflow="fold") for heading in figures)
        table = Table(Column(first, overflow="fold"), *columns, box=None, padding=(0, 0, 0, 2))
        for cells in rows:
            table.add_row(*map(printable, cells.values()))
        console.print(Text(printable(title), style="bold"), soft_wrap=True)
        console.print(table, "")
    console.print(*map(printable, notes), sep="\n", soft_wrap=True)
