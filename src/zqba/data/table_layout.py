"""Finding a label table's separator and its column of file names, by the images that it names."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from zqba.core.errors import InputError
from zqba.core.images import plain_name
from zqba.data.file_names import FileNames
from zqba.data.formats import SUFFIXES
from zqba.data.label_text import DECIMAL
from zqba.data.text_files import read_text

SEPARATORS = ",;\t|"
ROWS_TO_JUDGE_BY = 200
MAX_WORDS = 20  # In a name that has no suffix to show where it ends.
NAME_THEN_LABEL = re.compile(
    rf"""(.*?(?:{"|".join(map(re.escape, SUFFIXES))})["']?)\s+(.+)""", re.IGNORECASE
)


class Row(NamedTuple):
    line: int
    cells: Sequence[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class _Layout(NamedTuple):
    share_named: float  # Of the images that the rows judged could name at most.
    rows: list[Row]
    columns: list[int]  # Those that name that many.


def read_table(path: Path, names: FileNames) -> tuple[list[Row], int]:
    """The rows and the column under the separator that names the most different images."""
    text = read_text(path)
    best = _Layout(0, [], [])
    for separator in filter(text.__contains__, SEPARATORS):
        layout = _judged(csv_rows(text, separator), names)
        best = layout if layout.share_named > best.share_named else best
    if best.share_named < 0.5:
        layout = _judged(_spaced_rows(text, names), names)
        best = layout if layout.share_named > best.share_named else best
    _, rows, columns = best
    if not columns:
        raise InputError(
            f"No column of {path} names these images, such as {names.example}. Give a CSV table "
            "with a column of file names and a column of labels."
        )
    # Numbered files also fit a column of row numbers or of labels, so a tie needs a reason.
    readings = {tuple(tuple(names.matches(row.cell(c))) for row in rows[1:]): c for c in columns}
    headed = [c for c in columns if any(heads_names(row.cell(c)) for row in rows[:10])]
    worded = [c for c in columns if not DECIMAL.fullmatch(rows[-1].cell(c))]
    if len(readings) > 1 and len(headed) != 1 and len(worded) != 1:
        raise InputError(f"Several columns of {path} fit the images' names. Head one 'file'.")
    return rows, next(chosen[0] for chosen in (worded, headed, columns[:1]) if len(chosen) == 1)


def heads_names(cell: str) -> bool:
    """Whether a cell is the heading of a column of file names."""
    return (
        re.fullmatch(r"((file|image|img) ?(name|id|path)?|path|id)", plain_name(cell)) is not None
    )


def csv_rows(text: str, separator: str) -> list[Row]:
    """The rows that are not empty. There are none if the text is not CSV with this separator."""
    reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
    try:
        stripped = (Row(reader.line_num, [cell.strip() for cell in row]) for row in reader)
        return [row for row in stripped if any(row.cells)]
    except csv.Error:
        return []


def _judged(rows: list[Row], names: FileNames) -> _Layout:
    sample = rows[:: len(rows) // max(ROWS_TO_JUDGE_BY, len(rows) // len(names) * 50) + 1]
    counts = [
        len({image for row in sample for image in names.matches(row.cell(column))[:1]})
        for column in range(max((len(row.cells) for row in sample), default=0))
    ]
    if len(counts) < 2:
        return _Layout(0, [], [])
    columns = [column for column, count in enumerate(counts) if count == max(counts)]
    return _Layout(max(counts) / min(len(sample), len(names)), rows, columns)


def _spaced_rows(text: str, names: FileNames) -> list[Row]:
    """The rows of a list such as Caffe's val.txt, where names and labels may hold spaces too."""
    lines = enumerate(map(str.strip, io.StringIO(text, None)), 1)
    return [Row(number, _split_line(line, names)) for number, line in lines if line]


def _split_line(line: str, names: FileNames) -> list[str]:
    if found := NAME_THEN_LABEL.fullmatch(line):
        return [part.strip("\"'") for part in found.groups()]
    words = line.split(maxsplit=MAX_WORDS)
    splits = [
        [" ".join(part).strip("\"'") for part in (words[:cut], words[cut:])]
        for cut in range(1, len(words))
    ]
    # The longest name that fits wins, whether it comes before the label or after it.
    name_first = (split for split in reversed(splits) if names.matches(split[0]))
    name_last = (split for split in splits if names.matches(split[1]))
    first, second = name_first, name_last
    if line.lower().rstrip("\"'").endswith(SUFFIXES):
        first, second = second, first
    return next(first, None) or next(second, splits[-1] if splits else words)
