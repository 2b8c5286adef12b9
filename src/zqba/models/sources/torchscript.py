"""A TorchScript file, traced or scripted. It holds code, as a `.py` file does."""

import json
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from zqba.core.errors import InputError, describe
from zqba.models.model import Model
from zqba.models.sources.digests import digest
from zqba.models.sources.graphs import MODE_DEPENDENT, Reloading, require_eval_mode
from zqba.models.sources.metadata import with_metadata
from zqba.models.sources.settings import Settings

METADATA_FILE = "config.txt"  # Where Ultralytics keeps its JSON.


def is_torchscript(path: Path) -> bool:
    """By the names in the archive, so that nothing is unpickled to find out."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return any(name.partition("/")[2] == "constants.pkl" for name in archive.namelist())
    return False


def load_torchscript(path: Path, settings: Settings) -> Model:
    extra_files: dict[str, Any] = {METADATA_FILE: b""}
    module = _read(path, torch.device("cpu"), extra_files)
    require_eval_mode(_mode_dependent_calls(module), path)
    model = Model(Reloading(module, partial(_read, path)), source_digest=digest([path]))
    return with_metadata(model, _metadata(extra_files[METADATA_FILE]), settings, path.name)


def _read(path: Path, device: torch.device, extra_files: dict[str, Any] | None = None) -> Any:
    try:
        with warnings.catch_warnings(), path.open("rb") as file:
            warnings.filterwarnings("ignore", "`torch.jit.load`")  # It is deprecated.
            module = torch.jit.load(file, device, extra_files).eval()
    except Exception as error:
        raise InputError(
            f"{path} is damaged, or is not TorchScript that this version of torch can load "
            f"({describe(error)}). Save it again with torch.jit.save."
        ) from error
    if not module._c._has_method("forward"):
        raise InputError(f"{path} has no forward method. Call it from a file.py:function.")
    return module


def _metadata(text: bytes) -> dict[str, str]:
    with suppress(ValueError, AttributeError):  # Others may keep anything under that name.
        return {key: str(value) for key, value in json.loads(text).items()}
    return {}


def _mode_dependent_calls(module: Any) -> Iterator[dict[str, Any]]:
    """Tracing makes the mode a constant. A script reads it when it runs, and so has none here."""
    graph = module.inlined_graph  # Its nodes live only as long as it does.
    for node in graph.nodes():
        if node.kind().startswith("aten::") and any(word in node.kind() for word in MODE_DEPENDENT):
            arguments = torch._C.parse_schema(node.schema()).arguments
            yield {
                argument.name: value.toIValue()
                for argument, value in zip(arguments, node.inputs(), strict=False)
                if value.node().kind() == "prim::Constant"
            }
