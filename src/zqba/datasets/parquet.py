"""Parquet files in the Hugging Face layout: a column of encoded images, and perhaps labels."""

import json
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from zqba.datasets.collection import Images
from zqba.datasets.hugging_face import entries, image_column
from zqba.errors import InputError, describe

ROWS_PER_READ = 64


def open_parquet(path: Path, use_labels: bool) -> Images:
    def read_column(name: str) -> list[object]:
        return list(file.read([name])[name].to_pylist())

    with _opened(path) as file:
        schema, count = file.schema_arrow, file.metadata.num_rows
        column = image_column(str(path), schema)
        rows = entries(str(path), schema, count, read_column if use_labels else None)
    return Images(path.name, rows, partial(_read_rows, path, column), [path])


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError, json.JSONDecodeError) as error:
        raise InputError(
            f"{path} is not a readable Parquet file ({describe(error)}). Copy or export it again."
        ) from error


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
