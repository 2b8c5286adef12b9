"""Parquet files in the Hugging Face layout: a column of encoded images, and perhaps labels."""

import json
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from zqba.datasets.collection import Entry, Images, row_id
from zqba.errors import InputError, describe
from zqba.images import Label

LABEL_COLUMNS = ("label", "labels", "fine_label")
ROWS_PER_READ = 64


def open_parquet(path: Path, use_labels: bool) -> Images:
    with _opened(path) as file:
        column = _image_column(path, file.schema_arrow)
        labels = _labels(path, file) if use_labels else [None] * file.metadata.num_rows
    entries = [Entry(row_id(row, label), label, row) for row, label in enumerate(labels)]
    return Images(path.name, entries, partial(_read_rows, path, column), [path])


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError, json.JSONDecodeError) as error:
        raise InputError(
            f"{path} is not a readable Parquet file ({describe(error)}). Copy or export it again."
        ) from error


def _image_column(path: Path, schema: pa.Schema) -> str:
    names: list[str] = [
        field.name
        for field in schema
        if pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0
    ]
    if len(names) != 1:
        raise InputError(
            f"{path} needs exactly one image column, a struct with a 'bytes' field, and has "
            f"{len(names)}. Its columns are {', '.join(schema.names)}."
        )
    return names[0]


def _labels(path: Path, file: pq.ParquetFile) -> list[Label | None]:
    schema = file.schema_arrow
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    class_names = {
        column: feature["names"]
        for column, feature in features.items()
        if isinstance(feature, dict) and "names" in feature
    }
    column = next((name for name in (*LABEL_COLUMNS, *class_names) if name in schema.names), None)
    if column is None:
        return [None] * int(file.metadata.num_rows)
    names = dict(enumerate(class_names.get(column, ())))

    def label(value: object) -> Label | None:
        if value is None or value == -1:  # Hugging Face marks withheld labels with -1.
            return None
        if isinstance(value, int):
            return Label(names.get(value), int(value))
        if isinstance(value, str):
            return Label(name=value)
        raise InputError(
            f"Column {column!r} of {path} holds {value!r}. A label is one class number or name; "
            "pass --no-labels to do without."
        )

    return [label(value) for value in file.read([column])[column].to_pylist()]


def _read_rows(path: Path, column: str, rows: Sequence[int]) -> Iterator[bytes]:
    def wanted(start: int, count: int) -> Sequence[int]:
        return rows[bisect_left(rows, start) : bisect_left(rows, start + count)]

    with _opened(path) as file:
        group_start = 0
        for group in range(file.num_row_groups):
            start, count = group_start, file.metadata.row_group(group).num_rows
            group_start += count
            if not wanted(start, count):
                continue
            for batch in file.iter_batches(ROWS_PER_READ, [group], [column], use_threads=False):
                encoded = batch[column].field("bytes")
                yield from (encoded[r - start].as_py() or b"" for r in wanted(start, len(batch)))
                start += len(batch)
