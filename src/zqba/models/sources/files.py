"""Recognising and hashing the files that a model comes from."""

import hashlib
import os
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from zqba.core.errors import InputError

CONFIG_FILE = "config.json"  # Of a model that transformers or timm saved.


def has_config_file(folder: Path) -> bool:
    return (folder / CONFIG_FILE).is_file()


def is_weight_file(path: Path) -> bool:
    return path.suffix.lower() in (".pt", ".pth", ".tar", ".ckpt", ".bin", ".pkl")


def is_torchscript(path: Path) -> bool:
    """Looks at the names in the archive, so that nothing is unpickled to find out."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return any(name.partition("/")[2] == "constants.pkl" for name in archive.namelist())
    return False


def existing_file(name: str | os.PathLike[str], contents: str = "the model") -> Path:
    if not (path := Path(name).expanduser()).is_file():
        raise InputError(f"{path} does not exist. Give the path of {contents}.")
    return path


def digest(files: Iterable[Path], *details: str | None) -> str:
    """Hashes the files' bytes and any details, so that a later run can tell if a model changed."""
    whole = hashlib.sha256(repr(details).encode())
    for path in files:
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()
