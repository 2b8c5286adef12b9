"""What `bank`, `perturb` and `evaluate` share: one pass over the images that can be resumed."""

import hashlib
import inspect
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from zqba.app.cluster import ChunkWork, ClusterStream
from zqba.app.options import BudgetOptions, JobOptions, PathLike
from zqba.core.resuming import NO_JOURNAL, Journal
from zqba.core.storage.folders import FolderFormat
from zqba.core.storage.locking import output_path
from zqba.core.storage.privacy import shareable
from zqba.core.storage.tensor_files import TensorFormat
from zqba.data import Images
from zqba.data.streaming import ShardSizes, Stream
from zqba.models.runtime import choose_device

# They say where results go or are made, not what they are.
UNRECORDED = "output", "progress", "ray", "cache"


class Output(NamedTuple):
    path: Path
    workspace: Path  # A hidden folder for the job's unfinished work.


@contextmanager
def reserve_output(
    kind: FolderFormat | TensorFormat, output: PathLike | None
) -> Iterator[Output | None]:
    """Keeps other jobs away from the output until the block ends. Yields None if there is none."""
    if output is None:
        yield None
        return
    with kind.reserve(path := output_path(output)) as workspace:
        yield Output(path, workspace)


def open_journal(
    options: JobOptions, images: Images, output: Output | None, **records: object
) -> Journal:
    """Opens the journal of this job, so that a stopped one goes on only if nothing has changed.

    `records` describe the models and banks. The pixels are compared later, chunk by chunk.
    """
    if output is None:
        return NO_JOURNAL
    listing = hashlib.sha256()
    for entry in images.entries:
        listing.update(json.dumps([entry.id, str(entry.label)]).encode())
    job = {**recorded(options), "images": listing.hexdigest(), "versions": versions(), **records}
    # The default device depends on the machine, and each kind gives slightly different results.
    return Journal.of_job(output.workspace, job | {"device": choose_device(options.device).type})


def open_stream(
    options: BudgetOptions,
    images: Images,
    activity: str,
    journal: Journal,
    sizes: ShardSizes,
    rebuild: Callable[[], ChunkWork],
) -> Stream:
    """Returns the pass over the images. With `ray`, each worker calls `rebuild` to get its task."""
    settings: dict[str, Any] = {"progress": options.progress, "journal": journal, "sizes": sizes}
    if options.ray is None:
        return Stream(images, activity, **settings)
    return ClusterStream(
        options.ray, options.device, rebuild, images=images, activity=activity, **settings
    )


def recorded(options: JobOptions) -> dict[str, Any]:
    """Returns the options as JSON, without absolute paths. A live object is named by its type."""
    names = inspect.signature(type(options)).parameters
    return {name: _as_json(getattr(options, name)) for name in names if name not in UNRECORDED}


def versions() -> dict[str, str]:
    return {"zqba": version("zqba"), "torch": str(torch.__version__)}


def _as_json(value: Any) -> Any:
    if isinstance(value, np.generic):
        return _as_json(value.item())
    if isinstance(value, str | os.PathLike):
        return shareable(os.fsdecode(value))
    if isinstance(value, list | tuple) and len(value) <= 100:
        return list(map(_as_json, value))
    return value if isinstance(value, int | float | None) else f"<{type(value).__name__}>"
