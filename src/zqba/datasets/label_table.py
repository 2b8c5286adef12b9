"""Labels from a CSV table, as a spreadsheet saves it.

The images are listed first and the table is only matched against that list. That finds the
separator and the column of names, and no name in the table is ever opened as a path.
"""

import csv
import io
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from zqba.datasets.collection import Images
from zqba.datasets.file_names import FileNames
from zqba.errors import InputError, SetupWarning
from zqba.images import Label, plain_name
from zqba.text_files import read_text

SEPARATORS = ",;\t|"
ROWS_TO_JUDGE_BY = 200
LABEL_HEADINGS = ("label", "labels", "class", "class name", "category", "target", "class id", "y")
# A spreadsheet may show 3 as 3.0 or 3,00. Three zeros could be a thousand.
WHOLE_NUMBER = re.compile(r"([+-]?\d{1,9})([.,]0{1,2})?")


class _Row(NamedTuple):
    line: int
    cells: Sequence[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def with_table_labels(images: Images, path: Path) -> Images:
    names = FileNames(images)
    rows, name_column = _layout(path, names)
    first = next(i for i, row in enumerate(rows) if names.matches(row.cell(name_column)))
    label_column = _label_column(path, rows[:first], rows[first:], name_column)
    labels: dict[str, Label] = {}
    unmatched = []
    for row in rows[first:]:
        name, value = row.cell(name_column), row.cell(label_column)
        found = names.matches(name)
        where = f"Line {row.line} of {path}"
        if not found:
            unmatched.append(row)
        elif len(found) > 1:
            raise InputError(
                f"{where} names {name!r}, which fits both {found[0]} and {found[1]}. "
                "Give the whole path, with its suffix."
            )
        elif not value or value.upper() in ("NAN", "N/A", "#N/A", "#DIV/0!", "#REF!", "#VALUE!"):
            raise InputError(f"{where} has no label for {name!r}. Fill it in, or remove the image.")
        elif labels.setdefault(found[0], label := _label(value)) != label:
            raise InputError(f"{where} gives {name!r} a second, different label. Keep one row.")
    if missing := [entry.id for entry in images.entries if entry.id not in labels]:
        raise InputError(
            f"{path} has no row for {missing[0]} ({len(missing):,} of {len(images):,} images have "
            "none). Add the rows, or move those images out of the set."
        )
    if unmatched:
        line, name = unmatched[0].line, unmatched[0].cell(name_column)
        message = f"{len(unmatched):,} rows of {path} name no image, such as line {line}: {name!r}."
        warnings.warn(message, SetupWarning, stacklevel=2)
    return images.labelled(lambda entry: labels[entry.id])


def _layout(path: Path, names: FileNames) -> tuple[list[_Row], int]:
    """The rows and the column under the separator that names the most different images."""
    text = read_text(path)
    best: tuple[int, list[_Row], list[int]] = 0, [], []
    for separator in filter(text.__contains__, SEPARATORS):
        reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
        try:
            stripped = (_Row(reader.line_num, [cell.strip() for cell in row]) for row in reader)
            rows = [row for row in stripped if any(row.cells)]
        except csv.Error:
            continue
        sample = rows[:: len(rows) // max(ROWS_TO_JUDGE_BY, len(rows) // len(names) * 50) + 1]
        counts = [
            len({image for row in sample for image in names.matches(row.cell(column))[:1]})
            for column in range(max((len(row.cells) for row in sample), default=0))
        ]
        if len(counts) > 1 and max(counts) > best[0]:
            best = max(counts), rows, [c for c, count in enumerate(counts) if count == max(counts)]
    _, rows, columns = best
    if not columns:
        raise InputError(
            f"No column of {path} names these images, such as {names.example}. Give a CSV table "
            "with a column of file names and a column of labels."
        )
    # Numbered files also fit a column of row numbers or of labels, so a tie needs a reason.
    readings = {tuple(tuple(names.matches(row.cell(c))) for row in rows[1:]): c for c in columns}
    headed = [c for c in columns if any(_heads_names(row.cell(c)) for row in rows[:10])]
    worded = [c for c in columns if not WHOLE_NUMBER.fullmatch(rows[-1].cell(c))]
    if len(readings) > 1 and len(headed) != 1 and len(worded) != 1:
        raise InputError(f"Several columns of {path} fit the images' names. Head one 'file'.")
    return rows, next(chosen[0] for chosen in (worded, headed, columns[:1]) if len(chosen) == 1)


def _heads_names(cell: str) -> bool:
    return (
        re.fullmatch(r"((file|image|img) ?(name|id|path)?|path|id)", plain_name(cell)) is not None
    )


def _label_column(path: Path, above: Sequence[_Row], rows: Sequence[_Row], names: int) -> int:
    filled = {column for row in rows for column, cell in enumerate(row.cells) if cell} - {names}
    if len(filled) == 1:
        return min(filled)
    for heading in LABEL_HEADINGS:
        headed = {c for row in above for c in filled if plain_name(row.cell(c)) == heading}
        if len(headed) == 1:
            return min(headed)
    raise InputError(f"Cannot tell which column of {path} has the labels. Head one 'label'.")


def _label(value: str) -> Label:
    number = WHOLE_NUMBER.fullmatch(value)
    return Label(index=int(number[1])) if number else Label(name=" ".join(value.split()))
