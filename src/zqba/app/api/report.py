"""`zqba.report`"""

import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import overload

from zqba.app.options import PathLike
from zqba.core.errors import InputError, SetupWarning, describe
from zqba.core.storage.atomic import staged_file
from zqba.core.storage.locking import output_path
from zqba.core.storage.privacy import shareable
from zqba.evaluation.reports.pages import comparison_page, run_page
from zqba.evaluation.reports.run_folder import PAGE, load_run
from zqba.evaluation.results.comparison import Comparison, compare
from zqba.evaluation.results.run import Run

RunLike = Run | PathLike
OUR_TITLE = b"<title>zqba: "


@overload
def report(run: RunLike, *, output: PathLike | None = None, omit_pictures: bool = False) -> Run: ...
@overload
def report(
    run: RunLike, other: RunLike, *, output: PathLike | None = None, omit_pictures: bool = False
) -> Comparison: ...
def report(
    run: RunLike,
    other: RunLike | None = None,
    *,
    output: PathLike | None = None,
    omit_pictures: bool = False,
) -> Run | Comparison:
    """Rebuilds a run's page and returns the run or, given two runs, compares them.

    Args:
        run: A run folder, or what `evaluate` returned.
        other: A second run on the same images.
        output: The page to write. For one run folder, its own `report.html` by default.
        omit_pictures: Leave every picture out of the page and of the result. A run's folder still
            holds its own, and its own page is then left as it is.

    Returns:
        The `Run` or, for two, their `Comparison`.

    Raises:
        InputError: If a run is damaged, two have different images, or `output` is another file.

    Example:
        >>> zqba.report("old", "new").differences[0].attack
        'worst case'
    """
    page = None if output is None else output_path(output)
    opened = _opened(run, omit_pictures)
    if other is not None:
        comparison = compare(opened, _opened(other, omit_pictures))
        if page is not None:
            names = ["in memory" if isinstance(r, Run) else os.fspath(r) for r in (run, other)]
            _write(page, comparison_page(comparison, list(map(shareable, names))))
        return comparison
    if page is not None:
        _write(page, run_page(opened))
    if page is not None or omit_pictures or isinstance(run, Run):
        return opened
    try:
        _write(Path(run).expanduser() / PAGE, run_page(opened))
    except OSError as error:  # A stored baseline is often read-only, and can still be judged.
        warnings.warn(f"The page was not rebuilt ({describe(error)}).", SetupWarning, stacklevel=2)
    return opened


def _opened(run: RunLike, omit_pictures: bool) -> Run:
    opened = run if isinstance(run, Run) else load_run(run)
    return replace(opened, gallery=(), illustrations=()) if omit_pictures else opened


def _is_our_page(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(1000)
    return not start or OUR_TITLE in start


def _write(path: Path, page: str) -> None:
    content = page.encode()
    if path.exists() and not _is_our_page(path):
        raise InputError(f"{path} exists and is not a report. Give -o another file name.")
    if not (path.exists() and path.read_bytes() == content):
        with staged_file(path) as staging:
            staging.write_bytes(content)
