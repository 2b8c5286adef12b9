"""Fetching a dataset's archive, once."""

import tempfile
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

from zqba.core.errors import InputError, describe
from zqba.core.storage.atomic import STAGING_PREFIX


class Archive(NamedTuple):
    url: str
    md5: str
    folder: str  # What it unpacks to.


def download(archive: Archive, cache: Path) -> None:
    """The folder appears in `cache` whole and checked, or not at all."""
    if (cache / archive.folder).is_dir():
        return
    from torchvision.datasets.utils import download_and_extract_archive

    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=cache) as staging:
        try:
            download_and_extract_archive(archive.url, staging, md5=archive.md5)
        except (OSError, HTTPException, RuntimeError) as error:
            raise InputError(
                f"Cannot download {archive.url} ({describe(error)}). Check the connection, or "
                "give --data a folder that holds the dataset."
            ) from error
        Path(staging, archive.folder).rename(cache / archive.folder)
