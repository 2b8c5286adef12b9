"""Labels from the table that is given as --labels, as a spreadsheet saves it.

The images are listed first and the table is only matched against that list. That finds the
separator and the column of names, and no name in the table is ever opened as a path.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from zqba.core.errors import InputError
from zqba.core.images import Label, plain_name
from zqba.core.label_sets import LabelSet
from zqba.core.storage.privacy import shareable
from zqba.data.collection import Images
from zqba.data.decoding.formats import has_image_suffix
from zqba.data.labels import LabelList, class_values, second_label, to_label
from zqba.data.labels.layout import FileNames, Row, read_table
from zqba.data.labels.text import text_values

# Such a table has no list of class names, so a column of names outranks one of numbers.
HEADINGS = (
    *("label", "labels", "class", "class name", "category", "target", "class id", "y"),
    *("classes", "tags", "findings", "finding labels"),
)
SPLIT_HEADINGS = ("split", "set", "subset", "fold")
YES = re.compile(r"1([.,]0+)?(e\+0+)?|true", re.IGNORECASE)
YES_OR_NO = re.compile(r"[01]([.,]0+)?(e\+0+)?|true|false|", re.IGNORECASE)

Labelling = tuple[Sequence[Label | None], int | None]  # Each row's label, and `positional_classes`.


def with_table_labels(images: Images, path: Path) -> Images:
    """Labels every image from its row. The table may also have rows for other images."""
    names, usable = FileNames(images), {entry.id for entry in images.usable_entries()}
    rows, name_column = read_table(path, names)
    first = next(i for i, row in enumerate(rows) if names.matches(row.cell(name_column)))
    matched, ids = [], []
    unmatched = [row for row in rows[:first] if has_image_suffix(row.cell(name_column))]
    for row in rows[first:]:
        found = names.matches(name := row.cell(name_column))
        fitting = [image_id for image_id in found if image_id in usable]
        if len(fitting) > 1:
            raise InputError(
                f"Line {row.line} of {path} names {name!r}, which fits both {fitting[0]} and "
                f"{fitting[1]}. Give the whole path, with its suffix."
            )
        if fitting:
            matched.append(row)
            ids.append(fitting[0])
        elif not found:
            unmatched.append(row)

    row_labels, count = _labels(path, rows[:first], matched, name_column) if matched else ([], None)
    labels: dict[str, Label] = {}
    for row, image_id, label in zip(matched, ids, row_labels, strict=True):
        if label is None:
            raise InputError(
                f"Line {row.line} of {path} has no label for {row.cell(name_column)!r}. Fill it "
                "in, or remove the image. A multi-label image without any can have [] or none."
            )
        if labels.setdefault(image_id, label) != label:
            raise second_label(f"Line {row.line} of {path}", row.cell(name_column))
    if missing := [entry.id for entry in images.usable_entries() if entry.id not in labels]:
        raise InputError(
            f"{path} has no row for {missing[0]} ({len(missing):,} of {len(images):,} images have "
            "none). Add the rows, or move those images out of the set."
        )
    if unmatched:
        images = images.with_absence(
            f"{len(unmatched):,} rows of {path.name} name no image, such as line "
            f"{unmatched[0].line}: {shareable(unmatched[0].cell(name_column))!r}."
        )
    return replace(images.labelled(lambda entry: labels[entry.id]), positional_classes=count)


def _labels(path: Path, above: Sequence[Row], rows: Sequence[Row], name_column: int) -> Labelling:
    """Reads the labels from the column that is headed so, the only column, or one-hot columns."""
    filled = {c for row in rows for c, cell in enumerate(row.cells) if cell} - {name_column}
    header, column = _headed_column(above, filled)
    one_hot = _one_hot_columns(above, rows, name_column)
    # A one-hot table of letters has a column headed "Y", which is a class like the others.
    is_a_class = len(one_hot) > 2 and column in one_hot
    if header is not None and (not is_a_class or "label" in header.cell(column).lower()):
        overrun = next((row for row in rows if any(row.cells[column + 1 :])), None)
        if overrun and len(header.cells) == column + 1:
            raise InputError(
                f"Line {overrun.line} of {path} has more cells than its header. Put quotes around "
                "a cell that holds the separator, such as a multi-label image's list of labels."
            )
    elif len(filled) == 1:
        column = min(filled)
    elif len(one_hot) > 1 and all(_is_aside(above, rows, c) for c in filled - {*one_hot}):
        return _one_hot_labels(path, rows, one_hot)
    else:
        _require_plain_marks(path, rows, filled - {*one_hot} if one_hot else set())
        raise InputError(
            f"Cannot tell which column of {path} has the labels. Head one 'label'. For multi-label "
            "data, list an image's labels in it, as in cat|dog, or keep only the names and a "
            "column of 0 and 1 for each label. Fractions (regression) are not classes."
        )
    cells = [row.cell(column) for row in rows]
    values = text_values(cells, lambda i: f"The label on line {rows[i].line} of {path}")
    return [to_label(value, {}) for value in values], None


def _headed_column(above: Sequence[Row], columns: set[int]) -> tuple[Row | None, int]:
    """Finds the header, and the column in it that has the likeliest heading for labels."""
    for heading in HEADINGS:
        headed = {c: row for row in above for c in columns if plain_name(row.cell(c)) == heading}
        if len(headed) == 1:
            return headed[min(headed)], min(headed)
    return None, -1


def _is_aside(above: Sequence[Row], rows: Sequence[Row], column: int) -> bool:
    """Whether a column beside one-hot ones cannot be the labels: it has ids, or names splits."""
    is_split = any(plain_name(row.cell(column)) in SPLIT_HEADINGS for row in above)
    return is_split or len({row.cell(column) for row in rows}) in (1, len(rows))


def _one_hot_columns(above: Sequence[Row], rows: Sequence[Row], name_column: int) -> dict[int, str]:
    """Finds the columns that hold only 0 and 1, each with its heading if the table has a header."""
    others = (c for c in range(max(len(row.cells) for row in rows)) if c != name_column)
    columns = [c for c in others if all(YES_OR_NO.fullmatch(row.cell(c)) for row in rows)]
    filled = [c for c in columns if any(row.cell(c) for row in rows)]
    # An empty column is a class that no image has only in a table that leaves its zeros blank.
    columns = filled if all(row.cell(c) for row in rows for c in filled) else columns
    # The rows above the first image may also be titles, units, or those of other images.
    headed = [row for row in above if row.heads_names(name_column)]
    worded = (
        r for r in reversed(above) if not all(YES_OR_NO.fullmatch(r.cell(c)) for c in columns)
    )
    for row in [*headed, *worded]:
        headings = {c: row.cell(c) for c in columns if row.cell(c)}
        if len(set(headings.values())) > 1:
            return headings
    return dict.fromkeys(filled, "")


def _require_plain_marks(path: Path, rows: Sequence[Row], columns: Iterable[int]) -> None:
    """Names the first odd cell of any column that mostly holds 0 and 1."""
    for column in sorted(columns):
        odd = [
            row for row in rows if not (row.cell(column) and YES_OR_NO.fullmatch(row.cell(column)))
        ]
        if 0 < len(odd) < len(rows) and (
            len(odd) < len(rows) / 2 or not any(r.cell(column) for r in odd)
        ):
            raise InputError(
                f"Line {odd[0].line} of {path} has {odd[0].cell(column)!r} in column {column + 1}, "
                "which otherwise holds 0 and 1. Put 0 or 1 there, or remove the image."
            )


def _one_hot_labels(path: Path, rows: Sequence[Row], columns: dict[int, str]) -> Labelling:
    marks = ([int(bool(YES.fullmatch(row.cell(c)))) for c in columns] for row in rows)
    values = class_values(marks, lambda i: f"Line {rows[i].line} of {path}")
    writes_zeros = any(
        row.cell(c) and not YES.fullmatch(row.cell(c)) for row in rows for c in columns
    )
    # Among written zeros, a blank may mean "unknown". Beside an image's one class, it cannot.
    if writes_zeros and isinstance(values[0], LabelList):
        _require_plain_marks(path, rows, columns)
    headings = list(columns.values())
    are_numbers = all(heading.isdecimal() for heading in headings)
    labels = [
        Label(index=int(heading)) if are_numbers else Label(heading or None, index)
        for index, heading in enumerate(headings)
    ]

    def named(value: Any) -> Label:
        if isinstance(value, LabelList):
            return LabelSet(members=tuple(labels[int(i)] for i in value.values), width=value.width)
        return labels[int(value)]

    count = len(headings) if all(headings) and not are_numbers else None
    return list(map(named, values)), count
