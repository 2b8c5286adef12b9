"""Reserving an output for one job, from the job's first step to its last."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from zqba.core.errors import InputError

UNFINISHED = ".zqba-unfinished"


def output_path(output: str | os.PathLike[str]) -> Path:
    """Returns the path that `-o` names, after checking that its meaning cannot change."""
    path = Path(output).expanduser()
    # `missing/../notes.txt` names nothing now, but a user's file once `missing` has been made.
    for step in (path, *path.parents):
        if step.name == ".." and not step.parent.is_dir():
            raise InputError(f"{step.parent} is not a folder. Give -o a path without '..'.")
    return path


@contextmanager
def reserve(workspace: Path, *, keep_on_failure: bool = False) -> Iterator[None]:
    """Holds a hidden folder for a job's unfinished work, and refuses any other job meanwhile.

    The folder is removed when the block succeeds. After a failure it stays if it holds finished
    steps, or if `keep_on_failure` asks for it as a sign to those who read the output later.
    """
    created = [folder for folder in workspace.parents if not folder.exists()]
    workspace.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(workspace / "lock").acquire(timeout=0)
    except filelock.Timeout:
        raise InputError("Another zqba is writing this output. Wait, or give -o another.") from None
    try:
        with lock:
            yield
    except BaseException:
        if not keep_on_failure and not any(workspace.glob("*/")):
            shutil.rmtree(workspace, ignore_errors=True)
            for folder in created:
                with suppress(OSError):
                    folder.rmdir()
        raise
    shutil.rmtree(workspace)
