"""The kinds of thing that IMAGES can be, one in each module.

A source is a function that takes a `Request`, and returns its `Images`, or None if the request is
for another kind of source. To add one, write it in a new module here and name it in `SOURCES`.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from zqba.core.errors import InputError
from zqba.data.collection import Images

# They are asked in this order. The last two take any path and any object, so new ones go above.
SOURCES = (
    "named:open_named",
    "hugging_face:open_hugging_face",
    "npz:open_npz",
    "parquet:open_parquet",
    "tiny_imagenet:open_tiny_imagenet",
    "folder:open_path",
    "in_memory:open_in_memory",
)


class Request(NamedTuple):
    """What the user gave as IMAGES, and how to read it."""

    source: Any
    use_labels: bool = True  # If false, labels are dropped later, and need not be read or checked.
    data: Path | None = None  # The folder given as --data.
    labels: Sequence[Any] | None = None  # One for each image. Only images in memory take them.

    @property
    def path(self) -> Path | None:
        """The source as a path, which may not exist, or None if it is another kind of object."""
        is_path = isinstance(self.source, str | os.PathLike)
        return Path(self.source).expanduser() if is_path else None


def open_source(request: Request) -> Images:
    """Lists the images with the first of `SOURCES` that takes the request."""
    for name in SOURCES:
        images: Images | None = resolve_name(f"{__name__}.{name}")(request)
        if images is not None:
            break
    if request.labels is not None and name != SOURCES[-1]:
        raise InputError("These images bring their own labels. For others, give a table's path.")
    assert images is not None
    return images
