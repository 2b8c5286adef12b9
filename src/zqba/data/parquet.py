"""Parquet files in the Hugging Face layout: a column of images, and perhaps labels."""

import json
import os
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from zqba.core.errors import InputError, describe
from zqba.core.images import Label
from zqba.data.collection import Images, Undecoded, Unreadable
from zqba.data.hugging_face import EMPTY_ROW, image_column, row_entries, stored_image, stored_paths
from zqba.data.label_columns import table_labels
from zqba.data.locations import Locations
from zqba.data.splits import NUMBERED_SHARD, require_all_shards, several_splits, shard_groups

ROWS_PER_READ = 64


class _Shard(NamedTuple):
    path: Path
    column: str
    rows: range  # In the whole set.
    roots: Sequence[Path]  # The folders that its paths may lead into.


def open_parquet(paths: Sequence[Path], name: str, use_labels: bool, data: Path | None) -> Images:
    """Reads the files as one table. Paths in it may lead into its own folder, or into `data`."""
    shards: list[_Shard] = []
    labels: list[Label | None] = []
    locations = Locations(paths)
    for path in paths:
        folders = [path.parent] if data is None else [path.parent, data]
        roots = [Path(os.path.normpath(folder.absolute())) for folder in folders]
        roots = list(dict.fromkeys([*roots, *(folder.resolve() for folder in folders)]))
        with parquet_file(path) as file:
            column = image_column(str(path), file.schema_arrow)
            rows = range(len(labels), len(labels) + file.metadata.num_rows)
            labels += (_labels(path, file, column) if use_labels else None) or [None] * len(rows)
            for stored in _paths_in(file, column):
                if isinstance(found := _locate(stored, roots), Path):
                    locations.add(found)
        shards.append(_Shard(path, column, rows, roots))

    def read(rows: Sequence[int]) -> Iterator[Undecoded]:
        for shard in shards:
            if wanted := _between(rows, shard.rows.start, shard.rows.stop):
                yield from _read_rows(shard, wanted)

    return Images(name, row_entries(labels), read, locations.paths())


def one_split(folder: Path, files: Sequence[Path]) -> Sequence[Path]:
    """The Parquet files below a folder, if they are all the shards of a single split."""
    groups = shard_groups(files)
    if len(groups) > 1:
        raise several_splits(folder, list(groups))
    require_all_shards(files)
    return files


def is_image_shard(path: Path) -> bool:
    """Whether a file is named as Hugging Face names shards, and holds encoded images."""
    if not NUMBERED_SHARD.match(path.name):
        return False
    with parquet_file(path) as file:
        return any(column.path.endswith(".bytes") for column in file.schema)


@contextmanager
def parquet_file(path: Path) -> Iterator[pq.ParquetFile]:
    """Opens a file, and names it in any error that reading it causes."""
    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except MemoryError as error:
        raise InputError(
            f"There is not enough memory to read {path} ({describe(error)}). Write it with smaller "
            "row groups, or free some memory."
        ) from error
    except (pa.ArrowException, OSError, json.JSONDecodeError) as error:
        raise InputError(
            f"{path} is not a readable Parquet file ({describe(error)}). Copy or export it again."
        ) from error


def _labels(path: Path, file: pq.ParquetFile, column: str) -> Sequence[Label | None] | None:
    def read_column(name: str) -> list[object]:
        return list(file.read([name])[name].to_pylist())

    return table_labels(str(path), file.schema_arrow, column, read_column)


def _paths_in(file: pq.ParquetFile, column: str) -> Iterator[str]:
    """The paths of the rows without bytes. A row group's statistics show when there are none."""
    for group in range(file.num_row_groups):
        metadata = file.metadata.row_group(group)
        leaves = map(metadata.column, range(metadata.num_columns))
        statistics = next(
            (leaf.statistics for leaf in leaves if leaf.path_in_schema == f"{column}.bytes"), None
        )
        is_binary = file.schema_arrow.field(column).type in (pa.binary(), pa.large_binary())
        if not is_binary and (statistics is None or statistics.null_count != 0):
            for batch in file.iter_batches(ROWS_PER_READ, [group], [column], use_threads=False):
                yield from stored_paths(batch[column])


def _locate(stored: str, roots: Sequence[Path]) -> Path | Unreadable:
    """Finds a file inside the roots. A table from elsewhere must not pull in private photos."""
    candidates = (Path(os.path.normpath(root / stored.replace("\\", "/"))) for root in roots)
    inside = [path for path in candidates if any(map(path.is_relative_to, roots))]
    for path in inside:
        if os.path.isfile(path):  # noqa: PTH113, since Path.is_file raises for some bad names.
            return path
    cause = "names no file in" if inside else "leads out of"
    return Unreadable(
        f"its path {cause} the Parquet file's folder. Give the folder of the images as --data"
    )


def _between(rows: Sequence[int], start: int, stop: int) -> Sequence[int]:
    return rows[bisect_left(rows, start) : bisect_left(rows, stop)]


def _read_rows(shard: _Shard, rows: Sequence[int]) -> Iterator[Undecoded]:
    with parquet_file(shard.path) as file:
        stop = shard.rows.start
        for group in range(file.num_row_groups):
            start, stop = stop, stop + file.metadata.row_group(group).num_rows
            if not (wanted := _between(rows, start, stop)):
                continue
            for batch in file.iter_batches(
                ROWS_PER_READ, [group], [shard.column], use_threads=False
            ):
                cells = batch[shard.column]
                for row in _between(wanted, start, start + len(batch)):
                    stored = stored_image(cells[row - start]) or EMPTY_ROW
                    yield _locate(stored, shard.roots) if isinstance(stored, str) else stored
                start += len(batch)
                if start > wanted[-1]:
                    break
