"""A Hugging Face dataset, and the layout of its images, which Parquet files share."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from zqba.core.errors import InputError
from zqba.core.images import plain_name
from zqba.data.collection import Images, Undecoded, Unreadable
from zqba.data.labels import count_positional_classes
from zqba.data.labels.columns import Table
from zqba.data.sources import Request
from zqba.data.sources.file_names import stored_entries
from zqba.data.sources.protected_paths import protected_paths

PATH_COLUMNS = (
    *("image", "img", "image path", "img path", "file name", "filename"),
    *("file path", "filepath", "path", "file"),
)
BYTES, TEXT = (pa.binary(), pa.large_binary()), (pa.string(), pa.large_string())


def open_hugging_face(request: Request) -> Images | None:
    """Lists a dataset as it is stored. A transform that was set on it is for training only."""
    if not hasattr(dataset := request.source, "with_format"):
        return None
    if isinstance(dataset, dict) or not hasattr(dataset, "__len__"):
        raise InputError("Give one whole split of the dataset, such as dataset['test'].")
    arrow, schema = dataset.with_format("arrow"), dataset.features.arrow_schema
    column = image_column("This dataset", schema)
    table = Table.from_arrow("this dataset", schema, lambda keys: arrow.select_columns(keys)[:])
    labels = table.labels(column) if request.use_labels else []
    from_folders = labels and dataset.info.builder_name == "imagefolder"

    def read(rows: Sequence[int]) -> Iterator[Undecoded]:
        return (stored_image(arrow[row][column][0], Path) for row in rows)

    files = [file["filename"] for file in dataset.cache_files]
    files += (path for chunk in dataset.data.column(column).chunks for path in stored_paths(chunk))
    names = []
    if source := name_column(schema, column):
        whole = arrow.select_columns([source.partition(".")[0]])
        names = [name for rows in whole.iter(1000) for name in rows.flatten()[source].to_pylist()]
    return Images(
        name=dataset.info.dataset_name or "Dataset",
        entries=stored_entries(labels or [None] * len(dataset), names),
        read=read,
        paths=protected_paths(files),
        positional_classes=count_positional_classes(table.class_names.get("label", ()))
        if from_folders
        else None,
    )


def image_column(source: str, schema: pa.Schema) -> str:
    """Finds the column of encoded images or, where there is none, the column of their paths."""
    structs = [field for field in schema if pa.types.is_struct(field.type)]
    names: list[str] = [f.name for f in structs if f.type.get_field_index("bytes") >= 0]
    names = names or [f.name for f in structs if f.type.get_field_index("path") >= 0]
    for kinds in (BYTES, TEXT):
        plain = {plain_name(field.name): field.name for field in schema if field.type in kinds}
        names = names or [plain[name] for name in PATH_COLUMNS if name in plain][:1]
    if len(names) != 1:
        raise InputError(
            f"{source} needs exactly one image column, and has {len(names)}. That is a struct with "
            "a 'bytes' or 'path' field, or bytes or paths in a column named 'image'. Its columns "
            f"are {', '.join(schema.names)}."
        )
    return names[0]


def name_column(schema: pa.Schema, images: str) -> str | None:
    """Finds the column, or the field of the column of images, that has each image's file name."""
    texts = {plain_name(field.name): field.name for field in schema if field.type in TEXT}
    fields = (field for field in schema.field(images).flatten() if field.type in TEXT)
    inner = [field.name for field in fields if field.name in (images, f"{images}.path")]
    return next(iter([texts[name] for name in PATH_COLUMNS if name in texts] + inner), None)


def stored_image(cell: pa.Scalar, locate: Callable[[str], Undecoded]) -> Undecoded:
    """Returns the bytes in a cell or, if it has only a path, the file that `locate` finds."""
    value = cell.as_py()
    value = value.get("bytes") or value.get("path") if isinstance(value, dict) else value
    if not value:
        return Unreadable("its row holds no image")
    return locate(value) if isinstance(value, str) else value


def stored_paths(cells: pa.Array) -> list[str]:
    """Lists the paths in the cells that have no bytes. No bytes are copied."""
    if pa.types.is_struct(cells.type):
        fields = dict(zip((field.name for field in cells.type), cells.flatten(), strict=True))
        if "path" not in fields:
            return []
        cells = fields["path"]
        cells = cells.filter(fields["bytes"].is_null()) if "bytes" in fields else cells
    return list(filter(None, cells.to_pylist())) if cells.type in TEXT else []
