"""Putting a finished output in the place of an earlier one, which is kept."""

import ctypes
import filecmp
import os
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from zqba.core.progress import say

SWAP = ".zqba-swap"  # Inside a folder whose contents are being exchanged one by one.
AT_FDCWD, RENAME_EXCHANGE = -100, 2  # From Linux's fcntl.h and fs.h.
LONGEST_STEM = 200  # In bytes, which leaves room for a suffix within a name's 255.


def is_system_file(name: str) -> bool:
    """Whether a file or folder is hidden, or is one that file managers and archivers leave."""
    return name.startswith(".") or name.casefold() in {
        "thumbs.db",
        "desktop.ini",
        "__macosx",
        "@eadir",
    }


def shortened(stem: str) -> str:
    return stem.encode(errors="replace")[:LONGEST_STEM].decode(errors="ignore")


def keep_if_different(path: Path, new: Path, noun: str) -> None:
    """Gives the file at `path` a second name, unless `new` has the same contents."""
    if path.exists() and path.stat().st_size and not filecmp.cmp(path, new, shallow=False):
        kept = _free_name(path.parent, path.stem, path.suffix)
        try:
            kept.hardlink_to(path)
        except OSError:  # Some file systems have no links.
            path.rename(kept)
        say(f"{path.name} held another {noun}, which is now beside it as {kept.name}.")


def replace_folder(folder: Path, new: Path) -> Path | None:
    """Gives `folder` the contents of `new`, and returns where any earlier contents now are.

    Hidden files, such as `.gitignore`, stay in `folder`.
    """
    folder, new = folder.resolve(), new.resolve()
    kept = _exchange_at_once(folder, new)
    if kept is None:
        (folder / SWAP).mkdir()
        new.rename(folder / SWAP / "new")
        return finish_replacing(folder)
    for entry in list(kept.iterdir()):
        if is_system_file(entry.name):
            entry.rename(folder / entry.name)
    return _unless_empty(kept)


def finish_replacing(folder: Path) -> Path | None:
    """Moves the old contents out and the new ones in. After a kill, it goes on where it was."""
    old, new, arriving = (folder / SWAP / name for name in ("old", "new", "arriving"))
    if new.exists():
        old.mkdir(exist_ok=True)
        for entry in list(folder.iterdir()):
            if not is_system_file(entry.name):
                entry.rename(old / entry.name)
        new.rename(arriving)
    for entry in list(arriving.iterdir()) if arriving.exists() else ():
        entry.rename(folder / entry.name)
    kept = None
    if old.exists() and _unless_empty(old):
        try:
            kept = old.rename(_free_name(folder.parent, folder.name))
        except OSError:  # A mount point, or a parent that cannot be written to.
            kept = old.rename(_free_name(folder, ""))
    shutil.rmtree(folder / SWAP)
    return kept


def _exchange_at_once(folder: Path, new: Path) -> Path | None:
    """No program ever sees a part of either set. None where the system cannot do that."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    hidden = [e for e in folder.iterdir() if is_system_file(e.name) and not new.is_relative_to(e)]
    # A kill must not leave a folder such as `.git` with the earlier output.
    if renameat2 is None or Path.cwd().is_relative_to(folder) or any(map(Path.is_dir, hidden)):
        return None
    try:
        for file in hidden:
            shutil.copy2(file, new)
        shutil.copymode(folder, new)
        beside = new.rename(_free_name(folder.parent, folder.name))
    except OSError:
        return None
    if renameat2(AT_FDCWD, os.fsencode(beside), AT_FDCWD, os.fsencode(folder), RENAME_EXCHANGE):
        beside.rename(new)
        return None
    return beside


def _free_name(parent: Path, stem: str, suffix: str = "") -> Path:
    paths = (parent / f"{shortened(stem)}.replaced-{number}{suffix}" for number in count(1))
    return next(path for path in paths if not os.path.lexists(path))


def _unless_empty(folder: Path) -> Path | None:
    if any(folder.iterdir()):
        return folder
    folder.rmdir()
    return None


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
