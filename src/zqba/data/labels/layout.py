"""Finding a label table's separator and its column of file names, by the images that it names."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from zqba.core.errors import InputError
from zqba.core.images import plain_name
from zqba.data.collection import Images
from zqba.data.decoding.formats import SUFFIXES, has_image_suffix
from zqba.data.labels.text import DECIMAL
from zqba.data.text_files import read_text

SEPARATORS = ",;\t|"
ROWS_TO_JUDGE_BY = 200
MAX_WORDS = 20  # In a name that has no suffix to show where it ends.
NAME_HEADING = re.compile(r"(file|image|img) ?(name|id|path)?|path|id")
NAME_THEN_LABEL = re.compile(rf"""(?i)(.*?(?:{"|".join(map(re.escape, SUFFIXES))})["']?)\s+(.+)""")
LEADING_ZEROS = re.compile(r"^0+(?=\d+$)")  # A spreadsheet turns the name 0042 into 42.


class FileNames:
    """Finds the image that a person means by a name."""

    def __init__(self, images: Images) -> None:
        self.ids, self._folder = dict.fromkeys(e.id for e in images.entries), _plain(images.name)
        # From the closest spelling to the loosest.
        self._tiers: list[dict[str, list[str]]] = [defaultdict(list) for _ in range(5)]
        for image_id in self.ids:
            path = _plain(image_id)
            bare = path.rpartition(".")[0] or path
            name, stem = path.rpartition("/")[2], bare.rpartition("/")[2]
            keys = path, bare, name, stem, LEADING_ZEROS.sub("", stem)
            for tier, key in zip(self._tiers, keys, strict=True):
                tier[key].append(image_id)

    def matches(self, name: str) -> Sequence[str]:
        """Lists the ids that fit best. A name may lack its folder or suffix, or be a full path."""
        if name in self.ids:
            return [name]
        path = _plain(name).removeprefix("./")
        inside = f"/{path}".partition(f"/{self._folder}/")[2]
        for spelling in filter(None, (path, inside)):
            for tier in self._tiers[:-1]:
                if spelling in tier:
                    return tier[spelling]
        return self._tiers[-1].get(LEADING_ZEROS.sub("", path), ()) if path else ()


def _plain(name: str) -> str:
    """Takes out of a path the differences that another system or a spreadsheet introduces."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split())


class Row(NamedTuple):
    line: int
    cells: Sequence[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def heads_names(self, column: int) -> bool:
        """Whether this cell is the heading of a column of file names."""
        return NAME_HEADING.fullmatch(plain_name(self.cell(column))) is not None


def read_table(path: Path, names: FileNames) -> tuple[list[Row], int]:
    """Returns the rows and the column of names, by the separator that finds the most images."""
    text = read_text(path)
    rows, columns, best_share = list[Row](), list[int](), 0.0
    for separator in [*filter(text.__contains__, SEPARATORS), " "]:
        if separator == " " and best_share >= 0.5:  # Names hold spaces, so those come last.
            break
        tried = _spaced_rows(text, names) if separator == " " else csv_rows(text, separator)
        share, name_columns = _name_columns(tried, names)
        if share > best_share:
            rows, columns, best_share = tried, name_columns, share
    if not columns:
        raise InputError(
            f"No column of {path} names these images, such as {next(iter(names.ids))}. Give a CSV "
            "table with a column of file names and a column of labels."
        )
    # Numbered files also fit a column of row numbers or of labels, so a tie needs a reason.
    worded = [c for c in columns if not DECIMAL.fullmatch(rows[-1].cell(c))]
    headed = [c for c in columns if any(row.heads_names(c) for row in rows[:10])]
    if only := next((chosen for chosen in (worded, headed, columns) if len(chosen) == 1), None):
        return rows, only[0]
    if len({tuple(tuple(names.matches(row.cell(c))) for row in rows[1:]) for c in columns}) > 1:
        raise InputError(f"Several columns of {path} fit the images' names. Head one 'file'.")
    return rows, columns[0]


def csv_rows(text: str, separator: str) -> list[Row]:
    """Lists the rows that are not empty. There are none if the text is not CSV of this kind."""
    reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
    try:
        stripped = (Row(reader.line_num, [cell.strip() for cell in row]) for row in reader)
        return [row for row in stripped if any(row.cells)]
    except csv.Error:
        return []


def _name_columns(rows: list[Row], names: FileNames) -> tuple[float, list[int]]:
    """Finds the columns that name the most images in a sample of rows, and what share that is."""
    sample = rows[:: len(rows) // max(ROWS_TO_JUDGE_BY, len(rows) // len(names.ids) * 50) + 1]
    counts = [
        len({image for row in sample for image in names.matches(row.cell(column))[:1]})
        for column in range(max((len(row.cells) for row in sample), default=0))
    ]
    if len(counts) < 2:
        return 0, []
    columns = [column for column, count in enumerate(counts) if count == max(counts)]
    return max(counts) / min(len(sample), len(names.ids)), columns


def _spaced_rows(text: str, names: FileNames) -> list[Row]:
    """Splits a list such as Caffe's val.txt, where names and labels may hold spaces too."""
    lines = enumerate(map(str.strip, io.StringIO(text, None)), 1)
    return [Row(number, _split_line(line, names)) for number, line in lines if line]


def _split_line(line: str, names: FileNames) -> list[str]:
    if found := NAME_THEN_LABEL.fullmatch(line):
        return [part.strip("\"'") for part in found.groups()]
    words = line.split(maxsplit=MAX_WORDS)
    cuts = ((words[:cut], words[cut:]) for cut in range(1, len(words)))
    splits = [[" ".join(part).strip("\"'") for part in parts] for parts in cuts]
    # The longest name that fits wins, whether it comes before the label or after it.
    first = (split for split in reversed(splits) if names.matches(split[0]))
    second = (split for split in splits if names.matches(split[1]))
    if has_image_suffix(line.rstrip("\"'")):
        first, second = second, first
    return next(first, None) or next(second, splits[-1] if splits else words)
