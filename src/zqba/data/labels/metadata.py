"""Labels from the `metadata` tables beside images, as Hugging Face's `imagefolder` reads them.

A table's `file_name` column holds paths from the table's own folder. They are only matched against
the images that were listed, and never opened.
"""

import io
import json
import posixpath
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from zqba.core.errors import InputError
from zqba.core.images import Entry, Label, plain_name
from zqba.data.collection import Images
from zqba.data.labels import second_label
from zqba.data.labels.columns import LABEL_HEADINGS, VAGUE_HEADINGS, Table, parquet_file
from zqba.data.labels.layout import SEPARATORS, FileNames, csv_rows
from zqba.data.labels.text import text_values
from zqba.data.text_files import read_text

METADATA_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")


def with_metadata_labels(images: Images, root: Path, tables: Sequence[str]) -> Images:
    """Labels the images below `root` from those of its `tables` that have labels.

    Hugging Face leaves out an image that has no row, and fails on a row that has no image. Here
    both are skipped by name.
    """
    has_class_folders = len({entry.label for entry in images.usable_entries()}) > 1
    names = FileNames(images)
    labels: dict[str, Label | None] = {}
    for relative in tables:
        path = root / relative
        for name, label in _labelled_names(_read(path), has_class_folders):
            image_id = posixpath.join(posixpath.dirname(relative), _inside(path, name))
            image_id = found[0] if len(found := names.matches(image_id)) == 1 else image_id
            if labels.setdefault(image_id, label) != label:
                raise second_label(path, name)
    if not labels:
        return images
    table = posixpath.basename(tables[0])
    absent = [image_id for image_id in labels if image_id not in names.ids]
    added = [Entry(image_id, None, row) for row, image_id in enumerate(absent, len(images))]
    unreadable = {
        **{e.position: f"it has no row in {table}" for e in images.entries if e.id not in labels},
        **{e.position: f"it has a row in {table}, but there is no such image" for e in added},
        **images.unreadable,
    }
    listed = replace(images, entries=[*images.entries, *added], unreadable=unreadable)
    return listed.labelled(lambda entry: labels[entry.id])


def _labelled_names(table: Table, has_class_folders: bool) -> list[tuple[object, Label | None]]:
    column = table.label_column()
    name_column = next(filter(_heads_file_names, table.columns), None)
    # A column such as "category" may be about anything, so class folders outrank it.
    is_vague = column not in table.class_names and plain_name(column or "") in VAGUE_HEADINGS
    if has_class_folders and (is_vague or column is None or name_column is None):
        return []
    if name_column is None and column is not None:
        raise InputError(
            f"{table.name} has labels, but no column named 'file_name'. Rename the column of file "
            "names, or give the table with --labels, or pass --no-labels."
        )
    if name_column is None:
        return []
    if not (files := table.read(name_column)) and column is not None:
        raise InputError(f"{table.name} has no rows. Fill it in, remove it, or pass --no-labels.")
    labels = table.labels(name_column, lambda row: f"The label of {files[row]} in {table.name}")
    return list(zip(files, labels, strict=False))


def _heads_file_names(heading: str) -> bool:
    return f" {plain_name(heading)}".endswith(" file name")


def _inside(table: Path, name: object) -> str:
    """Returns the name as a plain relative path. Like Hugging Face, it refuses any other."""
    text = name.replace("\\", "/").strip() if isinstance(name, str) else ""
    path = posixpath.normpath(text)
    if path.partition("/")[0] in ("", ".", "..") or ":/" in text or "\0" in text:
        raise InputError(
            f"{table} names {name!r}, which is not a path inside its folder. Make each file_name "
            "relative to the table, or pass --no-labels."
        )
    return path


def _read(path: Path) -> Table:
    if path.suffix != ".parquet":
        return _read_csv(path) if path.suffix == ".csv" else _read_json_lines(path)
    with parquet_file(path) as file:
        table = Table.from_arrow(str(path), file.schema_arrow, file.read)
        wanted = [c for c in table.columns if c not in table.nested or c == table.label_column()]
        return table._replace(columns=wanted, read=file.read(wanted).to_pydict().__getitem__)


def _read_csv(path: Path) -> Table:
    text = read_text(path)
    for separator in SEPARATORS:
        rows = csv_rows(text, separator)
        for start, header in enumerate(rows[:10], 1):
            headings = {name: column for column, name in enumerate(header.cells) if name}
            has_names = len(header.cells) > 1 and any(map(_heads_file_names, headings))
            if has_names or {*map(plain_name, headings)} & {*LABEL_HEADINGS, *VAGUE_HEADINGS}:
                cells = {name: [r.cell(c) for r in rows[start:]] for name, c in headings.items()}
                return Table(str(path), list(cells), cells.__getitem__, parse=text_values)
    return Table(str(path), [], list)


def _read_json_lines(path: Path) -> Table:
    records = []
    for number, line in enumerate(io.StringIO(read_text(path), None), 1):
        try:
            records.append({**json.loads(line)} if line.strip() else {})
        except (ValueError, TypeError) as error:
            raise InputError(
                f"Line {number} of {path} is not a JSON object. Correct it, or pass --no-labels."
            ) from error
    keys = list(dict.fromkeys(key for record in records for key in record))
    return Table(str(path), keys, lambda key: [record.get(key) for record in records if record])
