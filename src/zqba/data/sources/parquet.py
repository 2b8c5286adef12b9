"""Parquet files in the Hugging Face layout: a column of images, and perhaps labels."""

import glob
import os
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from zqba.core.images import Label
from zqba.data.collection import Images, Undecoded, Unreadable
from zqba.data.labels.columns import Table, parquet_file
from zqba.data.sources import Request
from zqba.data.sources.file_names import stored_entries
from zqba.data.sources.hugging_face import (
    BYTES,
    image_column,
    name_column,
    stored_image,
    stored_paths,
)
from zqba.data.sources.protected_paths import protected_paths
from zqba.data.sources.splits import NUMBERED_SHARD

ROWS_PER_READ = 64


def open_parquet(request: Request) -> Images | None:
    """Lists a Parquet file, a list of them, or those that a glob finds."""
    source, path = request.source, request.path
    if isinstance(source, list | tuple) and source and all(map(_is_parquet, source)):
        files = [Path(file).expanduser() for file in source]
        return open_shards(files, files[0].name, request)
    if path is None or path.is_dir():
        return None
    # `Path.glob` takes no absolute pattern.
    found = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
    files = sorted(map(Path, filter(_is_parquet, found)))
    return open_shards(files, path.name, request) if files else None


def _is_parquet(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and Path(path).suffix.lower() == ".parquet"


def is_image_shard(path: Path) -> bool:
    """Whether a file is named as Hugging Face names shards, and holds encoded images."""
    if not NUMBERED_SHARD.match(path.name):
        return False
    with parquet_file(path) as file:
        return any(column.path.endswith(".bytes") for column in file.schema)


def open_shards(paths: Sequence[Path], name: str, request: Request) -> Images:
    """Lists the files as one table. A file's paths may lead into its own folder, or into --data."""
    shards, labels, files = [], list[Label | None](), list(map(str, paths))
    names: list[str | None] = []
    for path in paths:
        folders = [path.parent] if request.data is None else [path.parent, request.data]
        roots = [Path(os.path.normpath(folder.absolute())) for folder in folders]
        roots = list(dict.fromkeys([*roots, *(folder.resolve() for folder in folders)]))
        with parquet_file(path) as file:
            shard = _Shard(path, image_column(str(path), file.schema_arrow), len(labels), roots)
            own = []
            if request.use_labels:
                own = Table.from_arrow(str(path), file.schema_arrow, file.read).labels(shard.column)
            labels += own or [None] * file.metadata.num_rows
            if source := name_column(file.schema_arrow, shard.column):
                names += file.read([source]).flatten()[source].to_pylist()
            located = map(shard.locate, _paths_in(file, shard.column))
            files += (str(found) for found in located if isinstance(found, Path))
        shards.append((shard, len(labels)))

    def read(rows: Sequence[int]) -> Iterator[Undecoded]:
        for shard, stop in shards:
            if wanted := _between(rows, shard.first_row, stop):
                yield from shard.read(wanted)

    return Images(name, stored_entries(labels, names), read, protected_paths(files))


@dataclass(frozen=True)
class _Shard:
    path: Path
    column: str
    first_row: int  # In the whole set.
    roots: Sequence[Path]  # The folders that its paths may lead into.

    def locate(self, stored: str) -> Path | Unreadable:
        """Finds a file inside the roots. A table from elsewhere must not pull in private photos."""
        paths = (Path(os.path.normpath(root / stored.replace("\\", "/"))) for root in self.roots)
        inside = [path for path in paths if any(map(path.is_relative_to, self.roots))]
        cause = "names no file in" if inside else "leads out of"
        return next(filter(os.path.isfile, inside), None) or Unreadable(
            f"its path {cause} the Parquet file's folder. Give the folder of the images as --data"
        )

    def read(self, rows: Sequence[int]) -> Iterator[Undecoded]:
        """Yields these rows of the whole set, and reads each row group only as far as it must."""
        with parquet_file(self.path) as file:
            stop = self.first_row
            for group in range(file.num_row_groups):
                start, stop = stop, stop + file.metadata.row_group(group).num_rows
                batches = _batches(file, group, self.column)
                while bisect_left(rows, start) < bisect_left(rows, stop):
                    cells = next(batches)
                    for row in _between(rows, start, start + len(cells)):
                        yield stored_image(cells[row - start], self.locate)
                    start += len(cells)


def _between(rows: Sequence[int], start: int, stop: int) -> Sequence[int]:
    return rows[bisect_left(rows, start) : bisect_left(rows, stop)]


def _batches(file: pq.ParquetFile, group: int, column: str) -> Iterator[pa.Array]:
    for batch in file.iter_batches(ROWS_PER_READ, [group], [column], use_threads=False):
        yield batch[column]


def _paths_in(file: pq.ParquetFile, column: str) -> Iterator[str]:
    """Yields the paths of the rows without bytes. A row group's statistics show if it has none."""
    if file.schema_arrow.field(column).type in BYTES:
        return
    for group in range(file.num_row_groups):
        leaves = map(file.metadata.row_group(group).column, range(file.metadata.num_columns))
        found = next((c.statistics for c in leaves if c.path_in_schema == f"{column}.bytes"), None)
        if found is None or found.null_count != 0:
            for cells in _batches(file, group, column):
                yield from stored_paths(cells)
