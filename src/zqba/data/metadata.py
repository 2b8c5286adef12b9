"""Labels from the `metadata` tables beside images, as Hugging Face's `imagefolder` reads them.

A table's `file_name` column holds paths from the table's own folder. They are only matched against
the images that were listed, and never opened.
"""

import io
import json
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from zqba.core.errors import InputError
from zqba.core.images import Entry, Label, plain_name
from zqba.data.collection import Images
from zqba.data.file_names import FileNames
from zqba.data.file_tree import FileTree
from zqba.data.label_columns import (
    LAST_RESORTS,
    class_names,
    column_labels,
    label_column,
    require_no_labels,
)
from zqba.data.label_text import text_values
from zqba.data.labels import ONE_CLASS, class_values
from zqba.data.parquet import parquet_file
from zqba.data.table_layout import SEPARATORS, csv_rows
from zqba.data.text_files import read_text


class _Table(NamedTuple):
    columns: Mapping[str, Sequence[Any]]
    class_names: Mapping[str, Sequence[str]]


def with_metadata_labels(images: Images, tree: FileTree) -> Images:
    """Labels the images from the tables that have labels. Others, such as captions, are ignored.

    Hugging Face leaves out an image that has no row, and fails on a row that has no image. Here
    both are skipped by name.
    """
    has_class_folders = len({entry.label for entry in images.usable_entries()}) > 1
    ids = {entry.id for entry in images.entries}
    names = FileNames(images)
    labels: dict[str, Label | None] = {}
    for relative in tree.metadata:
        path = tree.root / relative
        for name, label in _labelled_names(path, has_class_folders):
            image_id = posixpath.join(posixpath.dirname(relative), _inside(path, name))
            if image_id not in ids and len(found := names.matches(image_id)) == 1:
                image_id = found[0]
            if labels.setdefault(image_id, label) != label:
                raise InputError(
                    f"{path} gives {name!r} a second, different label, as in multi-label "
                    f"classification. {ONE_CLASS}"
                )
    if not labels:
        return images
    table = posixpath.basename(tree.metadata[0])
    absent = [image_id for image_id in labels if image_id not in ids]
    added = [Entry(image_id, None, row) for row, image_id in enumerate(absent, len(images))]
    unreadable = {
        **{e.position: f"it has no row in {table}" for e in images.entries if e.id not in labels},
        **{e.position: f"it has a row in {table}, but there is no such image" for e in added},
        **images.unreadable,
    }
    listed = replace(images, entries=[*images.entries, *added], unreadable=unreadable)
    return listed.labelled(lambda entry: labels[entry.id])


def _labelled_names(path: Path, has_class_folders: bool) -> list[tuple[object, Label | None]]:
    readers = {".csv": _read_csv, ".jsonl": _read_json_lines, ".parquet": _read_parquet}
    columns, names = readers[path.suffix](path)
    name_column = next(filter(_heads_file_names, columns), None)
    column = label_column(list(columns), list(names))
    if has_class_folders and column not in names and plain_name(column or "") in LAST_RESORTS:
        return []  # A column such as "category" may be about anything, and the folders are not.
    if column is None or name_column is None:
        if has_class_folders:
            return []
        if column is not None:
            raise InputError(
                f"{path} has labels, but no column named 'file_name'. Rename the column of file "
                "names, or give the table with --labels, or pass --no-labels."
            )
        if name_column is not None:
            others = [name for name in columns if name != name_column]
            require_no_labels(str(path), others, columns.__getitem__)
        return []
    files, parse = columns[name_column], text_values if path.suffix == ".csv" else class_values
    if not files:
        raise InputError(f"{path} has no rows. Fill it in, remove it, or pass --no-labels.")
    values = parse(columns[column], lambda row: f"The label of {files[row]} in {path}")
    return list(zip(files, column_labels(values, names.get(column, ())), strict=True))


def _heads_file_names(heading: str) -> bool:
    return f" {plain_name(heading)}".endswith(" file name")


def _inside(table: Path, name: object) -> str:
    """The name as a plain relative path. Hugging Face refuses any other too."""
    text = name.replace("\\", "/").strip() if isinstance(name, str) else ""
    path = posixpath.normpath(text)
    if path.partition("/")[0] in ("", ".", "..") or ":/" in text or "\0" in text:
        raise InputError(
            f"{table} names {name!r}, which is not a path inside its folder. Make each file_name "
            "relative to the table, or pass --no-labels."
        )
    return path


def _read_csv(path: Path) -> _Table:
    text = read_text(path)
    for separator in SEPARATORS:
        rows = csv_rows(text, separator)
        for start, header in enumerate(rows[:10], 1):
            has_names = len(header.cells) > 1 and any(map(_heads_file_names, header.cells))
            if has_names or label_column(header.cells):
                headings = ((name, c) for c, name in enumerate(header.cells) if name)
                return _Table({name: [r.cell(c) for r in rows[start:]] for name, c in headings}, {})
    return _Table({}, {})


def _read_json_lines(path: Path) -> _Table:
    records = []
    for number, line in enumerate(io.StringIO(read_text(path), None), 1):
        try:
            records.append({**json.loads(line)} if line.strip() else {})
        except (ValueError, TypeError) as error:
            raise InputError(
                f"Line {number} of {path} is not a JSON object. Correct it, or pass --no-labels."
            ) from error
    keys = dict.fromkeys(key for record in records for key in record)
    return _Table({key: [record.get(key) for record in records if record] for key in keys}, {})


def _read_parquet(path: Path) -> _Table:
    with parquet_file(path) as file:
        schema = file.schema_arrow
        names = class_names(schema)
        column = label_column(schema.names, list(names))
        wanted = [f.name for f in schema if f.name == column or not f.type.num_fields]
        return _Table(file.read(wanted).to_pydict(), names)
