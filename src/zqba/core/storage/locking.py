"""Reserving an output for one job, from the job's first step to its last."""

import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from zqba.core.errors import InputError

UNFINISHED = ".zqba-unfinished"


def output_path(output: str | os.PathLike[str]) -> Path:
    """Refuses `missing/../notes.txt`, which names nothing now and a user's file a moment later."""
    path = Path(output).expanduser()
    for step in (path, *path.parents):
        if step.name == ".." and not step.parent.is_dir():
            raise InputError(f"{step.parent} is not a folder. Give -o a path without '..'.")
    return path


def workspace_beside(file: Path) -> Path:
    return file.with_name(f"{UNFINISHED}-{zlib.crc32(os.fsencode(file.name)):08x}")


@contextmanager
def claim(workspace: Path, *, marks_failure: bool = False) -> Iterator[None]:
    """Holds a hidden folder for a job's unfinished work, and refuses any other job meanwhile.

    The folder is removed when the block succeeds. After a failure it stays if it holds finished
    steps, or if it `marks_failure` for those who read the output later.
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
        if not marks_failure and not any(workspace.glob("*/")):
            shutil.rmtree(workspace, ignore_errors=True)
            for folder in created:
                with suppress(OSError):
                    folder.rmdir()
        raise
    shutil.rmtree(workspace)
