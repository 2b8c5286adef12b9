"""Sets of images: `sources` lists them, `labels` classes them and `decoding` gives their pixels."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from zqba.core.errors import InputError, require_positive, whole_number
from zqba.data.collection import Images
from zqba.data.labels.table import with_table_labels
from zqba.data.reading import DepthCheck, first_picture, readable_pictures, sample_sizes, usual_side
from zqba.data.sources import Request, open_source
from zqba.data.streaming import Stream

__all__ = [
    "Images",
    "LabelsLike",
    "Stream",
    "first_picture",
    "open_images",
    "readable_pictures",
    "sample_sizes",
    "usual_side",
]

LabelsLike = Sequence[Any] | str | os.PathLike[str]  # One for each image, or a table's path.


def open_images(
    source: Any,
    labels: LabelsLike | None = None,
    limit: int | None = None,
    *,
    use_labels: bool = True,
    data: str | os.PathLike[str] | None = None,
    bits: int | None = None,
) -> Images:
    """Lists the images and their labels. The pixels are read later, as they are needed.

    Args:
        source: A path, the name of a dataset, or images in memory.
        labels: A label for each image, or the path of a table of them.
        limit: The most images to take.
        use_labels: Whether to read labels at all.
        data: The folder that holds named datasets, or the images that a Parquet file points to.
        bits: How many bits the data has in 16-bit files that do not declare it.

    Raises:
        InputError: If the source holds no images, or its labels are ambiguous.
    """
    limit = None if limit is None else whole_number("--limit", limit)
    bits = None if bits is None else whole_number("--bits", bits)
    require_positive("--limit", limit)
    if bits is not None and not 8 <= bits <= 16:
        raise InputError(f"--bits must be from 8 to 16, not {bits}.")
    table, folder = None, None if data is None else Path(data).expanduser()
    if isinstance(labels, str | os.PathLike):
        table, labels = Path(labels).expanduser(), None
    if isinstance(source, Images):
        images = source
    else:
        images = open_source(Request(source, use_labels and table is None, folder, labels))
        images = replace(images, check_depth=DepthCheck(images))
    if not images:
        raise InputError(f"There are no images in this {images.name}.")
    if not use_labels:
        images = images.labelled(lambda _: None)
    elif table is not None:
        images = with_table_labels(images, table)
    images = replace(images, bits=bits or images.bits)
    return images if limit is None else images.limited(limit)
