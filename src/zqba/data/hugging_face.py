"""The Hugging Face layout, in a Parquet file or a live dataset: encoded images and labels."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from zqba.core.errors import InputError
from zqba.core.images import Entry, Label, plain_name
from zqba.data.collection import Images, Undecoded, Unreadable, row_id
from zqba.data.label_columns import class_names, table_labels
from zqba.data.locations import Locations

PATH_COLUMNS = (
    *("image", "img", "image path", "img path", "file name", "filename"),
    *("file path", "filepath", "path", "file"),
)
EMPTY_ROW = Unreadable("its row holds no image")


def is_hugging_face(source: object) -> bool:
    return hasattr(source, "with_format")


def open_dataset(dataset: Any, use_labels: bool) -> Images:
    """Read as it is stored. A transform that was set on it is for training, and is left out."""
    if isinstance(dataset, dict) or not hasattr(dataset, "__len__"):
        raise InputError("Give one whole split of the dataset, such as dataset['test'].")
    table, schema = dataset.with_format("arrow"), dataset.features.arrow_schema
    column = image_column("This dataset", schema)

    def read_column(name: str) -> list[Any]:
        return list(table.select_columns([name])[:][name].to_pylist())

    def read(rows: Sequence[int]) -> Iterator[Undecoded]:
        for row in rows:
            stored = stored_image(table[row][column][0])
            yield Path(stored) if isinstance(stored, str) else stored or EMPTY_ROW

    labels = table_labels("this dataset", schema, column, read_column) if use_labels else None
    locations = Locations(file["filename"] for file in dataset.cache_files)
    for chunk in dataset.data.column(column).chunks:
        for path in stored_paths(chunk):
            locations.add(path)
    from_folders = labels is not None and dataset.info.builder_name == "imagefolder"
    return Images(
        name=dataset.info.dataset_name or "Dataset",
        entries=row_entries(labels or [None] * len(dataset)),
        read=read,
        paths=locations.paths(),
        numbered_classes=count_numbered(class_names(schema).get("label")) if from_folders else None,
    )


def count_numbered(sorted_folders: Sequence[str] | None) -> int | None:
    """How many classes got their numbers from their order. Folders 0, 1 and 2 bring their own."""
    names = sorted_folders or ()
    own_numbers = all(name.isdecimal() and int(name) == i for i, name in enumerate(names))
    return None if own_numbers else len(names)


def image_column(source: str, schema: pa.Schema) -> str:
    """The column of encoded images or, where there is none, the column of their paths."""
    structs = [field for field in schema if pa.types.is_struct(field.type)]
    names: list[str] = [f.name for f in structs if f.type.get_field_index("bytes") >= 0]
    names = names or [f.name for f in structs if f.type.get_field_index("path") >= 0]
    for kinds in ((pa.binary(), pa.large_binary()), (pa.string(), pa.large_string())):
        plain = {plain_name(field.name): field.name for field in schema if field.type in kinds}
        names = names or [plain[name] for name in PATH_COLUMNS if name in plain][:1]
    if len(names) != 1:
        raise InputError(
            f"{source} needs exactly one image column, and has {len(names)}. That is a struct with "
            "a 'bytes' or 'path' field, or bytes or paths in a column named 'image'. Its columns "
            f"are {', '.join(schema.names)}."
        )
    return names[0]


def stored_image(cell: pa.Scalar) -> bytes | str | None:
    """The bytes of an image, or its path if the cell has no bytes."""
    value = cell.as_py()
    return (value.get("bytes") or value.get("path") if isinstance(value, dict) else value) or None


def stored_paths(cells: pa.Array) -> list[str]:
    """The paths in the cells that have no bytes. No bytes are copied."""
    if pa.types.is_struct(cells.type):
        fields = dict(zip((field.name for field in cells.type), cells.flatten(), strict=True))
        if "path" not in fields:
            return []
        cells = fields["path"]
        cells = cells.filter(fields["bytes"].is_null()) if "bytes" in fields else cells
    is_text = cells.type in (pa.string(), pa.large_string())
    return list(filter(None, cells.to_pylist())) if is_text else []


def row_entries(labels: Sequence[Label | None]) -> list[Entry]:
    return [Entry(row_id(row, label), label, row) for row, label in enumerate(labels)]
