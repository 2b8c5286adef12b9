"""The tables and figures as files, and the page that shows them all."""

import base64
import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from zqba.app.paper.profiles import Profile
from zqba.app.paper.tables import WHITE_BOX, Table
from zqba.core.storage.atomic import staged_file
from zqba.evaluation.reports.templates import render

PAGE = "index.html"


def write_table(table: Table, profile: Profile, folder: Path) -> None:
    """Writes the table as Markdown and as CSV."""
    note = f"{profile.warning} {table.note}".strip()
    if any(WHITE_BOX in cell for row in table.rows for cell in row):
        note += f" {WHITE_BOX} White-box: the maps come from the target itself."
    header, *rows = (f"| {' | '.join(cells)} |" for cells in (table.header, *table.rows))
    lines = f"## {table.title}", "", note, "", header, "|---" * len(table.header) + "|", *rows, ""
    with staged_file(folder / f"{table.name}.md") as staging:
        staging.write_text("\n".join(lines), encoding="utf-8")
    with (
        staged_file(folder / f"{table.name}.csv") as staging,
        staging.open("w", encoding="utf-8", newline="") as file,
    ):
        csv.writer(file).writerows([table.header, *table.rows])


def write_page(
    profile: Profile, tables: Sequence[Table], figures: Mapping[str, Figure], folder: Path
) -> Path:
    pictures = {}
    for name, figure in figures.items():
        with staged_file(folder / f"{name}.png") as staging:
            figure.savefig(staging, format="png", dpi=100)
            pictures[name] = base64.b64encode(staging.read_bytes()).decode()
    page = render("paper.html", profile=profile, tables=tables, pictures=pictures, mark=WHITE_BOX)
    with staged_file(folder / PAGE) as staging:
        staging.write_text(page, encoding="utf-8")
    return folder / PAGE
