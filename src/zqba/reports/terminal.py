"""Results as tables for a terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from zqba.reports import wording
from zqba.results import Result


def print_results(results: Sequence[Result]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    for group in wording.by_target(results).values():
        attack, *figures = wording.cells(group[0])
        columns = (Column(heading, justify="right", overflow="fold") for heading in figures)
        table = Table(Column(attack, overflow="fold"), *columns, box=None, padding=(0, 0, 0, 2))
        for result in group:
            table.add_row(*wording.cells(result).values())
        console.print(Text(wording.title(group[0]), style="bold"), soft_wrap=True)
        console.print(table, "")
    console.print(*wording.notes(results), sep="\n", soft_wrap=True)
