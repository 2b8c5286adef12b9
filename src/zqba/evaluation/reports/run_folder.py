"""A run on disk: its rows and pictures in Parquet files, `summary.json` and `report.html`."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from zqba.core.errors import InputError, Skipped, describe
from zqba.core.storage.folders import RUN_FOLDER
from zqba.core.storage.locking import UNFINISHED
from zqba.evaluation.reports.pages import run_page
from zqba.evaluation.results import ROW_SCHEMA, Result, true_classes
from zqba.evaluation.results.gallery import Example, illustrations_of
from zqba.evaluation.results.illustrations import Change, Illustration
from zqba.evaluation.results.reservoir import MOST_BYTES
from zqba.evaluation.results.run import Run, swept_floor

ROWS, PAGE = "results.parquet", "report.html"
GALLERY, ILLUSTRATIONS = "gallery.parquet", "illustrations.parquet"


def write_run(run: Run, folder: Path) -> None:
    """Writes a run into a staging folder. Files that are already there become a part of it."""
    pq.write_table(run.rows, folder / ROWS)
    _write_records(run.gallery, folder / GALLERY)
    _write_records(run.illustrations, folder / ILLUSTRATIONS)
    (folder / PAGE).write_bytes(run_page(run).encode())
    files = {
        file.relative_to(folder).as_posix() for file in folder.rglob("[!.]*") if file.is_file()
    }
    summary = {
        "worst_case": run.worst_case,
        "doubts": run.doubts,
        "results": run.results,
        "by_label": run.by_label(),
        "sweep": [
            {swept_floor(run): floor, "results": found} for floor, found in run.sweep.items()
        ],
        "skipped": run.skipped,
        "settings": run.settings,
        "files": sorted(files - {RUN_FOLDER.index_name}),
    }
    RUN_FOLDER.write_index(folder, summary, as_json=asdict)


def load_run(folder: str | os.PathLike[str]) -> Run:
    """Opens a run that this or an earlier version of zqba stored.

    Args:
        folder: The `output` of `evaluate`.

    Returns:
        The `Run`, as `evaluate` returned it.

    Raises:
        InputError: If the folder holds no finished run, a damaged one, or one of a newer format.

    Example:
        >>> zqba.load_run("run").worst_case[0].metric
        'accuracy'
    """
    folder = Path(folder).expanduser()
    if not (summary := RUN_FOLDER.read_index(folder)):
        raise InputError(
            f"{folder} is not a finished run, or its {RUN_FOLDER.index_name} is damaged. "
            "Give the folder that `zqba evaluate -o` wrote, or run that again."
        )
    try:
        results, rows = list(map(_result, summary["results"])), _read_rows(folder / ROWS)
        if not results or len(rows) != sum(result.images for result in results):
            raise ValueError(f"{ROWS} does not have the rows that the summary counts")
        listed = summary["files"]
        gallery = [Example(**fields) for fields in _read_records(folder / GALLERY, listed)]
        illustrated = list(map(_illustration, _read_records(folder / ILLUSTRATIONS, listed)))
        if missing := {"images", "targets", "attacks"} - set(summary["settings"]):
            raise KeyError(min(missing))
        return Run(
            results,
            rows,
            summary["settings"],
            [Skipped(**fields) for fields in summary["skipped"]],
            dict(map(_sweep_point, summary.get("sweep", ()))),
            gallery,
            outdated=(folder / UNFINISHED).exists(),
            illustrations=illustrated or illustrations_of(gallery),
        )
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"The run in {folder} is damaged ({describe(error)}). Copy it or run it again."
        ) from error


def _write_records(records: Sequence[Example | Illustration], path: Path) -> None:
    if records:
        # With a dictionary this large, a picture that several targets share is stored once.
        table = pa.Table.from_pylist(list(map(asdict, records)))
        pq.write_table(table, path, dictionary_pagesize_limit=2 * MOST_BYTES)


def _read_records(path: Path, listed: Sequence[str]) -> list[dict[str, Any]]:
    return list(pq.ParquetFile(path).read().to_pylist()) if path.name in listed else []


def _read_rows(path: Path) -> pa.Table:
    rows = pq.ParquetFile(path).read()
    if "correct" not in rows.column_names:
        # Runs from before 0.4.0 store no verdicts. They counted the top class, and nothing else.
        truth = true_classes(rows)
        rows = rows.append_column("clean_correct", [rows["clean_prediction"].to_numpy() == truth])
        rows = rows.append_column("correct", [rows["prediction"].to_numpy() == truth])
    for name in ROW_SCHEMA.names[ROW_SCHEMA.get_field_index("correct") + 1 :]:
        if name not in rows.column_names:  # Nor did they store any scores.
            rows = rows.append_column(name, pa.nulls(len(rows)))
    return rows.select(ROW_SCHEMA.names).cast(ROW_SCHEMA)


def _illustration(fields: dict[str, Any]) -> Illustration:
    changes = [Change(**change) for change in fields["changes"]]
    return Illustration(fields["image"], fields["clean"], changes)


def _sweep_point(fields: dict[str, Any]) -> tuple[float, list[Result]]:
    floor = fields["min_jod" if "min_jod" in fields else "min_ssim"]
    return floor, list(map(_result, fields["results"]))


def _result(fields: dict[str, Any]) -> Result:
    restored: Any = {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}
    return Result(**restored)
