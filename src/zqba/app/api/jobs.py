"""Describing a call, so that it can be repeated, and resumed only as the same job."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from functools import wraps
from importlib.metadata import version
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch

from zqba.core.resuming import Journal
from zqba.core.storage.privacy import shareable
from zqba.data import Images

P = ParamSpec("P")
T = TypeVar("T")

# They say where results go or are made, not what they are.
UNRECORDED = "output", "progress", "ray"


def with_plain_numbers(verb: Callable[P, T]) -> Callable[P, T]:
    """Turns NumPy's scalars into Python's, since they overflow and cannot be stored as JSON."""

    @wraps(verb)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        plain: Any = {k: v.item() if isinstance(v, np.generic) else v for k, v in kwargs.items()}
        return verb(*args, **plain)

    return call


def recorded(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A verb's arguments as JSON. A live object is named by its type, and paths are shareable."""
    return {name: _plain(value) for name, value in arguments.items() if name not in UNRECORDED}


def versions() -> dict[str, str]:
    return {"zqba": version("zqba"), "torch": str(torch.__version__)}


def open_journal(
    workspace: Path, arguments: Mapping[str, Any], images: Images, **records: object
) -> Journal:
    """A job is all that results depend on but the pixels, which are compared chunk by chunk."""
    listing = hashlib.sha256()
    for entry in images.entries:
        listing.update(json.dumps([entry.id, str(entry.label)]).encode())
    job = {**arguments, "images": listing.hexdigest(), "versions": versions(), **records}
    return Journal.of_job(workspace, job)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return _plain(value.item())
    if isinstance(value, str | os.PathLike):
        return shareable(os.fsdecode(value))
    if isinstance(value, list | tuple) and len(value) <= 100:
        return list(map(_plain, value))
    return value if isinstance(value, int | float | None) else f"<{type(value).__name__}>"
