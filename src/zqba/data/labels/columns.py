"""Labels in a table whose columns have names: Parquet, a Hugging Face dataset or metadata."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import pyarrow as pa
import pyarrow.parquet as pq

from zqba.core.errors import InputError, describe
from zqba.core.images import Label, plain_name
from zqba.data.labels import ClassValue, Where, class_values, to_label

LABEL_HEADINGS = ("label", "labels", "fine label")
VAGUE_HEADINGS = ("class", "target", "category", "class name", "class id", "label id", "label name")
PROSE_HEADINGS = ("text", "caption", "prompt", "description", "split", "source", "license")
MARKS = {"0", "1"}


class Table(NamedTuple):
    """A table whose columns are read only when they are needed."""

    name: str
    columns: Sequence[str]
    read: Callable[[str], Sequence[Any]]
    class_names: Mapping[str, Sequence[str]] = {}  # Of Hugging Face's `ClassLabel` columns.
    nested: Sequence[str] = ()  # The columns of lists, structs or bytes, which may be large.
    parse: Callable[[Sequence[Any], Where], list[ClassValue]] = class_values

    @classmethod
    def from_arrow(cls, name: str, schema: pa.Schema, select: Callable[[list[str]], Any]) -> Self:
        """`select` reads some of the columns as an Arrow table."""
        metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = metadata.get("info", {}).get("features", {}).items()
        # A list of labels has its names one level down.
        inner = {key: f.get("feature", f) for key, f in features if isinstance(f, dict)}
        names = {
            key: f["names"] for key, f in inner.items() if isinstance(f, dict) and "names" in f
        }
        nested = [f.name for f in schema if f.type.num_fields or "binary" in str(f.type)]
        return cls(name, schema.names, lambda key: select([key])[key].to_pylist(), names, nested)

    def label_column(self) -> str | None:
        """Finds the column of labels, by its heading or by its having class names."""
        by_plain_name = {plain_name(column): column for column in reversed(self.columns)}
        choices = (*LABEL_HEADINGS, *map(plain_name, self.class_names), *VAGUE_HEADINGS)
        return next((by_plain_name[name] for name in choices if name in by_plain_name), None)

    def labels(self, image_column: str, where: Where | None = None) -> list[Label | None]:
        """Reads the label of each row. The list is empty if the table has no labels."""
        if (column := self.label_column()) is None:
            self._require_no_labels([name for name in self.columns if name != image_column])
            return []
        where = where or (lambda row: f"{column!r} in row {row} of {self.name}")
        values = self.parse(self.read(column), where)
        names = dict(enumerate(self.class_names.get(column, ())))
        # Hugging Face marks withheld labels with -1.
        return [None if value in (-1, "") else to_label(value, names) for value in values]

    def _require_no_labels(self, others: Sequence[str]) -> None:
        """Asks about a table whose other columns look like labels, but have no such name."""
        if any(name in self.nested or plain_name(name) in PROSE_HEADINGS for name in others):
            return
        if len(others) > 1 and all({*map(str, self.read(name))} <= MARKS for name in others):
            raise InputError(
                f"{self.name} has columns of 0 and 1, and none named 'label'. If they are labels, "
                "give them as a CSV table with --labels. If not, pass --no-labels."
            )
        cells = self.read(others[0]) if len(others) == 1 else []
        values = [v for cell in cells for v in (cell if isinstance(cell, list) else [cell])]
        if all(type(v) in (int, str) for v in values) and 1 < len(set(values)) <= len(cells) / 2:
            raise unnamed_labels(f"{self.name} has no column named 'label'", others[0])


def unnamed_labels(finding: str, candidate: str) -> InputError:
    return InputError(
        f"{finding}. If {candidate!r} holds the labels, rename it. If not, pass --no-labels to "
        "measure agreement."
    )


@contextmanager
def parquet_file(path: Path) -> Iterator[pq.ParquetFile]:
    """Opens a Parquet file, and names it in any error that reading it causes."""
    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except MemoryError as error:
        raise MemoryError(
            f"There is not enough memory to read {path} ({describe(error)}). Write it with smaller "
            "row groups, or free some memory."
        ) from error
    except (pa.ArrowException, OSError, json.JSONDecodeError) as error:
        raise InputError(
            f"{path} is not a readable Parquet file ({describe(error)}). Copy or export it again."
        ) from error
