"""A run on disk: `results.parquet`, `summary.json` and `report.html`."""

import json
from dataclasses import asdict
from pathlib import Path

import pyarrow.parquet as pq

from zqba.outputs import RUN_FOLDER
from zqba.reports import wording
from zqba.reports.templates import render
from zqba.results import Run


def write_run(run: Run, folder: Path) -> None:
    """Fills a folder that `RUN_FOLDER` staged, and indexes whatever else is already there."""
    pq.write_table(run.rows, folder / "results.parquet")
    (folder / "report.html").write_text(_page(run), encoding="utf-8")
    summary = {
        "results": [asdict(result) for result in run.results],
        "skipped": [asdict(skipped) for skipped in run.skipped],
        "settings": run.settings,
        "files": sorted(file.name for file in folder.iterdir()),
    }
    RUN_FOLDER.write_index(folder, summary)


def _page(run: Run) -> str:
    settings = json.dumps(run.settings, indent=2)
    return render("report.html", run=run, wording=wording, settings=settings)
