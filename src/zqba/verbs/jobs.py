"""Describing a call, so that it can be repeated, and resumed only as the same job."""

import hashlib
import json
import os
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

from zqba.datasets import Images

UNRECORDED = (
    "output",
    "progress",
    "ray",
)  # They say where results go or are made, not what they are.


def recorded(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A verb's arguments as JSON. A live object is named by its type."""
    return {name: _plain(value) for name, value in arguments.items() if name not in UNRECORDED}


def versions() -> dict[str, str]:
    return {"zqba": version("zqba"), "torch": str(torch.__version__)}


def job(arguments: Mapping[str, Any], images: Images, **records: object) -> dict[str, object]:
    """All that results depend on but the pixels, which are compared as they are read again."""
    listing = hashlib.sha256()
    for entry in images.entries:
        listing.update(json.dumps([entry.id, str(entry.label)]).encode())
    return {**arguments, "images": listing.hexdigest(), "versions": versions(), **records}


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple) and len(value) <= 100:
        return list(map(_plain, value))
    return value if isinstance(value, str | int | float | None) else f"<{type(value).__name__}>"
