"""Labels in a table whose columns have names: Parquet, a Hugging Face dataset or metadata."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from zqba.core.errors import InputError
from zqba.core.images import Label, plain_name
from zqba.data.labels import ClassValue, class_values, to_label

FIRST_CHOICES = ("label", "labels", "fine label")
LAST_RESORTS = ("class", "target", "category", "class name", "class id", "label id", "label name")
PROSE = ("text", "caption", "prompt", "description", "split", "source", "license")


def class_names(schema: pa.Schema) -> dict[str, Sequence[str]]:
    """The names of each `ClassLabel` column, which Hugging Face keeps in the schema's metadata."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {}).items()
    # A list of labels has its names one level down.
    inner = {name: f.get("feature", f) for name, f in features if isinstance(f, dict)}
    return {name: f["names"] for name, f in inner.items() if isinstance(f, dict) and "names" in f}


def label_column(columns: Sequence[str], with_names: Sequence[str] = ()) -> str | None:
    """The column that holds the labels, going by its name or by its having class names."""
    by_plain_name = {plain_name(column): column for column in reversed(columns)}
    choices = (*FIRST_CHOICES, *map(plain_name, with_names), *LAST_RESORTS)
    return next((by_plain_name[name] for name in choices if name in by_plain_name), None)


def require_no_labels(
    source: str, others: Sequence[str], read_column: Callable[[str], Sequence[Any]]
) -> None:
    """Asks about a table whose only other column looks like labels, but has no such name."""
    if len(others) != 1 or plain_name(others[0]) in PROSE:
        return
    values = read_column(others[0])
    if all(isinstance(v, int | str) for v in values) and 1 < len(set(values)) <= len(values) / 2:
        raise InputError(
            f"{source} has no column named 'label'. If {others[0]!r} holds the labels, rename it. "
            "If not, pass --no-labels to measure agreement."
        )


def column_labels(values: Sequence[ClassValue], names: Sequence[str]) -> list[Label | None]:
    """Hugging Face marks withheld labels with -1, so those become None."""
    by_number = dict(enumerate(names))
    return [None if value in (-1, "") else to_label(value, by_number) for value in values]


def table_labels(
    source: str, schema: pa.Schema, image_column: str, read_column: Callable[[str], Sequence[Any]]
) -> Sequence[Label | None] | None:
    """The label of each row of an Arrow table, or None if it has no column of labels."""
    names: Mapping[str, Sequence[str]] = class_names(schema)
    column = label_column(schema.names, list(names))
    if column is None:
        is_simple = pa.types.is_integer, pa.types.is_string, pa.types.is_large_string
        others = [field for field in schema if field.name != image_column]
        if all(any(test(field.type) for test in is_simple) for field in others):
            require_no_labels(source, [field.name for field in others], read_column)
        return None
    values = class_values(read_column(column), lambda row: f"{column!r} in row {row} of {source}")
    return column_labels(values, names.get(column, ()))
