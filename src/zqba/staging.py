"""Replacing a file all at once, so that a failure loses nothing."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

STAGING_PREFIX = ".zqba-partial-"


@contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which replaces `path` only if the block succeeds."""
    path = path.resolve()  # A link stays, and the file that it leads to is replaced.
    path.parent.mkdir(parents=True, exist_ok=True)
    # Named after its file, so that the next attempt clears what a killed one left.
    staging = path.with_name(f"{STAGING_PREFIX}{zlib.crc32(os.fsencode(path.name)):08x}")
    try:
        staging.unlink(missing_ok=True)
        staging.touch(exist_ok=False)
        mode = (path if path.exists() else staging).stat().st_mode
        yield staging
        staging.chmod(mode)  # Some writers swap in a private temporary file.
        staging.replace(path)
    finally:
        staging.unlink(missing_ok=True)
