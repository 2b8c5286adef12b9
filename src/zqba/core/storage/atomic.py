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

STAGING_PREFIX = ".zqba-partial-"
SWAP = ".zqba-swap"  # Exists inside a folder while its contents are exchanged one by one.
SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir"}
AT_FDCWD, RENAME_EXCHANGE = -100, 2  # From Linux's fcntl.h and fs.h.
LONGEST_STEM = 200  # In bytes, which leaves room for a suffix within a name's 255.


def is_system_file(name: str) -> bool:
    """Tells whether a file or folder is hidden, or is one that file managers leave behind."""
    return name.startswith(".") or name.casefold() in SYSTEM_FILES


def shortened_stem(stem: str) -> str:
    return stem.encode(errors="replace")[:LONGEST_STEM].decode(errors="ignore")


def hidden_sibling(path: Path, prefix: str) -> Path:
    """Returns a short name beside `path` that is the same each time, so a later job finds it."""
    return path.with_name(f"{prefix}{zlib.crc32(os.fsencode(path.name)):08x}")


@contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which replaces `path` only if the block succeeds."""
    path = path.resolve()  # A link stays, and the file that it leads to is replaced.
    path.parent.mkdir(parents=True, exist_ok=True)
    staging = hidden_sibling(path, STAGING_PREFIX)
    try:
        staging.unlink(missing_ok=True)  # A killed attempt may have left it.
        staging.touch(exist_ok=False)
        mode = (path if path.exists() else staging).stat().st_mode
        yield staging
        staging.chmod(mode)  # Some writers swap in a private temporary file.
        staging.replace(path)
    finally:
        staging.unlink(missing_ok=True)


def move_file(finished: Path, path: Path) -> None:
    """Puts a finished file in the place of `path` in one step, as `staged_file` does."""
    path = path.resolve()
    if path.exists():
        shutil.copymode(path, finished)
    try:
        finished.replace(path)
    except OSError:  # A link may lead to another disk.
        with staged_file(path) as staging:
            shutil.copyfile(finished, staging)


def keep_if_different(path: Path, new: Path, noun: str) -> None:
    """Keeps the file at `path` under a second name, unless `new` has the same contents."""
    if path.exists() and path.stat().st_size and not filecmp.cmp(path, new, shallow=False):
        backup = _free_name(path.parent, path.stem, path.suffix)
        try:
            backup.hardlink_to(path)
        except OSError:  # Some file systems have no links.
            path.rename(backup)
        say(f"{path.name} held another {noun}, which is now beside it as {backup.name}.")


def replace_folder(folder: Path, new: Path, earlier: str) -> None:
    """Gives `folder` the contents of `new`, and says where it keeps the `earlier` output.

    Hidden files, such as `.gitignore`, stay in `folder`.
    """
    real, new = folder.resolve(), new.resolve()
    if old := _exchange_at_once(real, new):
        for entry in list(old.iterdir()):
            if is_system_file(entry.name):
                entry.rename(real / entry.name)
        _announce_or_remove(old, folder, earlier)
    else:
        (folder / SWAP).mkdir()
        new.rename(folder / SWAP / "new")
        exchange_one_by_one(folder, earlier)


def exchange_one_by_one(folder: Path, earlier: str) -> None:
    """Moves the old contents out and the new ones in. After a kill, it goes on where it was."""
    real = folder.resolve()
    old, new, arriving = (real / SWAP / name for name in ("old", "new", "arriving"))
    if new.exists():
        old.mkdir(exist_ok=True)
        for entry in list(real.iterdir()):
            if not is_system_file(entry.name):
                entry.rename(old / entry.name)
        new.rename(arriving)  # From here on, whatever is visible in the folder is new.
    if arriving.exists():
        for entry in list(arriving.iterdir()):
            entry.rename(real / entry.name)
    if old.exists() and any(old.iterdir()):
        try:
            backup = old.rename(_free_name(real.parent, real.name))
        except OSError:  # A mount point, or a parent that cannot be written to.
            backup = old.rename(_free_name(real, ""))
        _announce_or_remove(backup, folder, earlier)
    shutil.rmtree(real / SWAP)


def _exchange_at_once(folder: Path, new: Path) -> Path | None:
    """Swaps the folders in one step if the system can, and returns where the old one now is."""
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
    paths = (parent / f"{shortened_stem(stem)}.replaced-{number}{suffix}" for number in count(1))
    return next(path for path in paths if not os.path.lexists(path))


def _announce_or_remove(backup: Path, folder: Path, earlier: str) -> None:
    if any(backup.iterdir()):
        shortest = min(str(backup), os.path.relpath(backup), key=len)
        say(f"{folder} held {earlier}, which is now in {shortest}.")
    else:
        backup.rmdir()
