"""A run on disk: `results.parquet`, `gallery.parquet`, `summary.json` and `report.html`."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from zqba.core.errors import InputError, Skipped, describe
from zqba.core.storage.folders import RUN_FOLDER
from zqba.core.storage.locking import UNFINISHED
from zqba.evaluation.reports.run_page import run_page
from zqba.evaluation.results import ROW_SCHEMA, Result, true_classes
from zqba.evaluation.results.gallery import Example
from zqba.evaluation.results.run import Run

ROWS, GALLERY, PAGE = "results.parquet", "gallery.parquet", "report.html"


def write_run(run: Run, folder: Path) -> None:
    """Fills a folder that is being staged, and indexes whatever else is already there."""
    pq.write_table(run.rows, folder / ROWS)
    if run.gallery:
        pq.write_table(pa.Table.from_pylist(list(map(asdict, run.gallery))), folder / GALLERY)
    (folder / PAGE).write_bytes(run_page(run).encode())
    sweep = [
        {"min_ssim": floor, "results": list(map(asdict, results))}
        for floor, results in run.sweep.items()
    ]
    summary = {
        "worst_case": list(map(asdict, run.worst_case)),
        "doubts": run.doubts,
        "results": list(map(asdict, run.results)),
        "sweep": sweep,
        "skipped": list(map(asdict, run.skipped)),
        "settings": run.settings,
        "files": sorted({file.name for file in folder.glob("[!.]*")} - {RUN_FOLDER.index_name}),
    }
    RUN_FOLDER.write_index(folder, summary)


def load_run(folder: str | os.PathLike[str]) -> Run:
    """Opens a folder that `evaluate` wrote."""
    folder = Path(folder).expanduser()
    if not (summary := RUN_FOLDER.read_index(folder)):
        raise InputError(
            f"{folder} is not a finished run, or its {RUN_FOLDER.index_name} is damaged. "
            "Give the folder that `zqba evaluate -o` wrote, or run that again."
        )
    try:
        results, rows = _results(summary), _read_rows(folder / ROWS)
        if not results or len(rows) != sum(result.images for result in results):
            raise ValueError(f"{ROWS} does not have the rows that the summary counts")
        has_gallery = GALLERY in summary["files"]
        examples = pq.ParquetFile(folder / GALLERY).read().to_pylist() if has_gallery else []
        if missing := {"images", "targets", "attacks"} - set(summary["settings"]):
            raise KeyError(min(missing))
        return Run(
            results,
            rows,
            summary["settings"],
            [Skipped(**fields) for fields in summary["skipped"]],
            {point["min_ssim"]: _results(point) for point in summary.get("sweep", ())},
            [Example(**fields) for fields in examples],
            outdated=(folder / UNFINISHED).exists(),
        )
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"The run in {folder} is damaged ({describe(error)}). Copy it or run it again."
        ) from error


def _read_rows(path: Path) -> pa.Table:
    rows = pq.ParquetFile(path).read()
    if "correct" not in rows.column_names:
        # Runs from before 0.4.0 store no verdicts. They counted the top class, and nothing else.
        truth = true_classes(rows)
        rows = rows.append_column("clean_correct", [rows["clean_prediction"].to_numpy() == truth])
        rows = rows.append_column("correct", [rows["prediction"].to_numpy() == truth])
    return rows.cast(ROW_SCHEMA)


def _results(holder: dict[str, Any]) -> list[Result]:
    def restored(value: Any) -> Any:
        return tuple(value) if isinstance(value, list) else value

    return [
        Result(**{name: restored(value) for name, value in fields.items()})
        for fields in holder["results"]
    ]
