"""The Hugging Face layout, in a Parquet file or a live dataset: encoded images and labels."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from zqba.datasets.collection import Images, Undecoded, row_id
from zqba.errors import InputError
from zqba.images import Entry, Label

LABEL_COLUMNS = ("label", "labels", "fine_label")
LAST_RESORTS = ("class", "target", "category")


def open_dataset(dataset: Any, use_labels: bool) -> Images:
    """Read as it is stored. A transform that was set on it is for training, and is left out."""
    if isinstance(dataset, dict) or not hasattr(dataset, "__len__"):
        raise InputError("Give one whole split of the dataset, such as dataset['test'].")
    table, schema = dataset.with_format("arrow"), dataset.features.arrow_schema
    column = image_column("This dataset", schema)

    def read_column(name: str) -> list[Any]:
        return list(table.select_columns([name])[:][name].to_pylist())

    def read(rows: Sequence[int]) -> Iterator[Undecoded]:
        stored = (table[row][column][0].as_py() or {} for row in rows)
        return (image.get("bytes") or Path(image.get("path") or "") for image in stored)

    rows = entries("this dataset", schema, len(dataset), read_column if use_labels else None)
    return Images(dataset.info.dataset_name or "Dataset", rows, read)


def image_column(source: str, schema: pa.Schema) -> str:
    names: list[str] = [
        field.name
        for field in schema
        if pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0
    ]
    if len(names) != 1:
        raise InputError(
            f"{source} needs exactly one image column, a struct with a 'bytes' field, and has "
            f"{len(names)}. Its columns are {', '.join(schema.names)}."
        )
    return names[0]


def entries(
    source: str, schema: pa.Schema, count: int, read_column: Callable[[str], list[Any]] | None
) -> list[Entry]:
    """Without `read_column` they have no labels."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    class_names = {
        column: feature["names"]
        for column, feature in features.items()
        if isinstance(feature, dict) and "names" in feature
    }
    column = next(
        (name for name in (*LABEL_COLUMNS, *class_names, *LAST_RESORTS) if name in schema.names), ""
    )
    names = dict(enumerate(class_names.get(column, ())))

    def label(value: object) -> Label | None:
        if value is None or value == -1:  # Hugging Face marks withheld labels with -1.
            return None
        if isinstance(value, int):
            return Label(names.get(value), int(value))
        if isinstance(value, str):
            return Label(name=value)
        raise InputError(
            f"Column {column!r} of {source} holds {value!r}. A label is one class number or name; "
            "pass --no-labels to do without."
        )

    labels = map(label, read_column(column) if column and read_column else [None] * count)
    return [Entry(row_id(row, label), label, row) for row, label in enumerate(labels)]
