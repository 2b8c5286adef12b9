"""Labels from a CSV table, as a spreadsheet saves it.

The images are listed first and the table is only matched against that list. That finds the
separator and the column of names, and no name in the table is ever opened as a path.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from zqba.core.errors import InputError
from zqba.core.images import Label, plain_name
from zqba.core.storage.privacy import shareable
from zqba.data.collection import Images
from zqba.data.file_names import FileNames
from zqba.data.formats import has_image_suffix
from zqba.data.label_text import text_values
from zqba.data.labels import ONE_CLASS, class_values, folder_label, to_label
from zqba.data.table_layout import Row, heads_names, read_table

LABEL_HEADINGS = ("label", "labels", "class", "class name", "category", "target", "class id", "y")
SPLIT_HEADINGS = ("split", "set", "subset", "fold")
YES = re.compile(r"1([.,]0+)?(e\+0+)?|true", re.IGNORECASE)
YES_OR_NO = re.compile(r"[01]([.,]0+)?(e\+0+)?|true|false|", re.IGNORECASE)


def with_table_labels(images: Images, path: Path) -> Images:
    """Labels every image from its row. The table may also have rows for other images."""
    names = FileNames(images)
    rows, name_column = read_table(path, names)
    first = next(i for i, row in enumerate(rows) if names.matches(row.cell(name_column)))
    unreadable = {entry.id for entry in images.entries if entry.position in images.unreadable}
    matched, ids = [], []
    unmatched = [row for row in rows[:first] if has_image_suffix(row.cell(name_column))]
    for row in rows[first:]:
        found = names.matches(name := row.cell(name_column))
        usable = [image_id for image_id in found if image_id not in unreadable]
        if len(usable) > 1:
            raise InputError(
                f"Line {row.line} of {path} names {name!r}, which fits both {usable[0]} and "
                f"{usable[1]}. Give the whole path, with its suffix."
            )
        if usable:
            matched.append(row)
            ids.append(usable[0])
        elif not found:
            unmatched.append(row)

    row_labels, numbered_classes = _labels(path, rows[:first], matched, name_column)
    labels: dict[str, Label] = {}
    for row, image_id, label in zip(matched, ids, row_labels, strict=True):
        if label is None:
            raise InputError(
                f"Line {row.line} of {path} has no label for {row.cell(name_column)!r}. Fill it "
                "in, or remove the image."
            )
        if labels.setdefault(image_id, label) != label:
            raise InputError(
                f"Line {row.line} of {path} gives {row.cell(name_column)!r} a second, different "
                f"label, as in multi-label classification. {ONE_CLASS}"
            )
    if missing := [entry.id for entry in images.usable_entries() if entry.id not in labels]:
        raise InputError(
            f"{path} has no row for {missing[0]} ({len(missing):,} of {len(images):,} images have "
            "none). Add the rows, or move those images out of the set."
        )
    if unmatched:
        line, name = unmatched[0].line, unmatched[0].cell(name_column)
        images = images.with_absence(
            f"{len(unmatched):,} rows of {path.name} name no image, such as line {line}: "
            f"{shareable(name)!r}."
        )
    labelled = images.labelled(lambda entry: labels[entry.id])
    return replace(labelled, numbered_classes=numbered_classes)


def _labels(
    path: Path, above: Sequence[Row], rows: Sequence[Row], name_column: int
) -> tuple[list[Label | None], int | None]:
    """The label of each row, and the number of classes if their columns' order numbers them."""
    if not rows:
        return [], None
    filled = {c for row in rows for c, cell in enumerate(row.cells) if cell} - {name_column}
    header, column = _headed_column(above, filled)
    class_columns = _one_hot_columns(above, rows, name_column)
    # A one-hot table of letters has a column headed "Y", which is a class like the others.
    is_a_class = len(class_columns) > 2 and column in class_columns
    if header is not None and (not is_a_class or "label" in header.cell(column).lower()):
        _require_one_cell(path, header, rows, column)
    elif len(filled) == 1:
        column = min(filled)
    elif len(class_columns) > 1 and all(
        _is_aside(above, rows, c) for c in filled - {*class_columns}
    ):
        return _one_hot_labels(path, rows, class_columns)
    else:
        raise InputError(
            f"Cannot tell which column of {path} has the labels. Head one 'label'. Several labels "
            "for an image (multi-label) and columns of fractions (regression) are not classes."
        )
    cells = [row.cell(column) for row in rows]
    values = text_values(cells, lambda i: f"The label on line {rows[i].line} of {path}")
    return [to_label(value, {}) for value in values], None


def _headed_column(above: Sequence[Row], columns: set[int]) -> tuple[Row | None, int]:
    """The header, and the column in it that has the likeliest heading for labels."""
    for heading in LABEL_HEADINGS:
        headed = {c: row for row in above for c in columns if plain_name(row.cell(c)) == heading}
        if len(headed) == 1:
            return headed[min(headed)], min(headed)
    return None, -1


def _is_aside(above: Sequence[Row], rows: Sequence[Row], column: int) -> bool:
    """Whether a column beside one-hot ones cannot be the labels: it has ids, or names splits."""
    is_split = any(plain_name(row.cell(column)) in SPLIT_HEADINGS for row in above)
    return is_split or len({row.cell(column) for row in rows}) in (1, len(rows))


def _require_one_cell(path: Path, header: Row, rows: Sequence[Row], column: int) -> None:
    """Refuses labels that run on past the last heading, of which only the first would count."""
    if len(header.cells) == column + 1:
        for row in (row for row in rows if any(row.cells[column + 1 :])):
            raise InputError(
                f"Line {row.line} of {path} has more cells than its header, as in multi-label "
                "classification. Give each image one class, and quote a label that holds the "
                "separator."
            )


def _one_hot_columns(above: Sequence[Row], rows: Sequence[Row], name_column: int) -> dict[int, str]:
    """The columns that hold only 0 and 1, each with its heading if the table has a header."""
    width = max(len(row.cells) for row in rows)
    columns = [
        column
        for column in range(width)
        if column != name_column and all(YES_OR_NO.fullmatch(row.cell(column)) for row in rows)
    ]
    filled = [column for column in columns if any(row.cell(column) for row in rows)]
    # An empty column is a class that no image has only in a table that leaves its zeros blank.
    columns = filled if all(row.cell(c) for row in rows for c in filled) else columns
    # The rows above the first image may also be titles, units, or those of other images.
    headed = [row for row in above if heads_names(row.cell(name_column))]
    for row in [*headed, *reversed(above)]:
        is_data = all(YES_OR_NO.fullmatch(row.cell(column)) for column in columns)
        is_header = row in headed or not is_data
        headings = {column: row.cell(column) for column in columns if row.cell(column)}
        if is_header and len(set(headings.values())) > 1:
            return headings
    return dict.fromkeys(filled, "")


def _one_hot_labels(
    path: Path, rows: Sequence[Row], columns: dict[int, str]
) -> tuple[list[Label | None], int | None]:
    marks = ([int(bool(YES.fullmatch(row.cell(column)))) for column in columns] for row in rows)
    values = class_values(marks, lambda i: f"Line {rows[i].line} of {path}")
    headings = list(columns.values())
    if all(heading.isdecimal() for heading in headings):
        labels: Sequence[Label] = list(map(folder_label, headings))
        numbered_classes = None
    else:
        labels = [Label(heading or None, index) for index, heading in enumerate(headings)]
        numbered_classes = len(headings) if all(headings) else None
    by_position = dict[object, Label](enumerate(labels))
    return [by_position[value] for value in values], numbered_classes
