"""`model.pt2`, from `torch.export`. Loading one can run code, as a `.py` file does."""

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_unflatten

from zqba.core.errors import InputError, describe
from zqba.core.extras import import_extra
from zqba.models.model import Model
from zqba.models.sources.digests import digest
from zqba.models.sources.graphs import MODE_DEPENDENT, Reloading, require_eval_mode
from zqba.models.sources.settings import Settings
from zqba.models.sources.signature import ANY_BATCH, Adapted, Signature, require_one_input

# As the JSON files in the archive spell them.
TRANSFORMERS_TYPE = re.compile(rb'\\"type\\": ?\\"(transformers(?:\.\w+)+)\.\w+\\"')
ACCELERATOR = re.compile(rb'\{"type": ?"(?!cpu"|meta")\w+", ?"index": ?(?:\d+|null)\}')
CPU = b'{"type": "cpu", "index": null}'


class _OnImages(nn.Module):
    """Calls a program as it was called for the export: by position, by keyword or with a dict."""

    def __init__(self, program: Any) -> None:
        super().__init__()
        self.program, self._structure = program.module(), program.call_spec.in_spec
        self._arguments = [getattr(given, "value", ...) for given in _arguments(program)]

    def forward(self, images: Tensor) -> Any:
        values = [images if value is ... else value for value in self._arguments]
        args, kwargs = tree_unflatten(values, self._structure)
        return self.program(*args, **kwargs)


def load_exported(path: Path, _settings: Settings) -> Model:
    program = _read(path)
    require_eval_mode(_mode_dependent_calls(program), path)
    network = Reloading(_OnImages(program), partial(_load_on, path))
    model = Adapted(network, _signature(program, path.name), path.name).model()
    return replace(model, source_digest=digest([path]))


def _load_on(path: Path, device: torch.device) -> nn.Module:
    from torch.export.passes import move_to_device_pass

    return _OnImages(move_to_device_pass(_read(path), device))


def _read(path: Path) -> Any:
    """The program on the CPU, wherever it was exported."""
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            graphs = b"".join(archive.read(n) for n in archive.namelist() if n.endswith(".json"))
            # Importing an output's class registers it with torch, which cannot load it otherwise.
            for module in set(TRANSFORMERS_TYPE.findall(graphs)):
                import_extra(module.decode(), "hf", "A model with a transformers output")
            readable = _for_the_cpu(archive) if ACCELERATOR.search(graphs) else file
            readable.seek(0)
            return torch.export.load(readable)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{path} is damaged, or is not from this version of torch.export ({describe(error)}). "
            "Export it again."
        ) from error


def _for_the_cpu(archive: zipfile.ZipFile) -> io.BytesIO:
    """`torch.export.load` has no `map_location`, and fails where the export's GPU is missing."""
    rewritten = io.BytesIO()
    with zipfile.ZipFile(rewritten, "w") as copy:
        for name in archive.namelist():
            content = archive.read(name)
            if name.endswith(".json"):
                content = ACCELERATOR.sub(CPU, content)
            elif name.endswith(".pt") and content:
                tensors = torch.load(io.BytesIO(content), "cpu", weights_only=True)
                torch.save(tensors, saved := io.BytesIO())
                content = saved.getvalue()
            copy.writestr(name, content)
    return rewritten


def _arguments(program: Any) -> list[Any]:
    """The caller's arguments. Those that the export fixed, such as a flag, have a `value`."""
    specifications = program.graph_signature.input_specs
    return [given.arg for given in specifications if given.kind.name == "USER_INPUT"]


def _signature(program: Any, name: str) -> Signature:
    inputs = [given.name for given in _arguments(program) if not hasattr(given, "value")]
    require_one_input(inputs, name)
    example = next(node.meta["val"] for node in program.graph.nodes if node.name == inputs[0])
    shape = [side if isinstance(side, int) else None for side in example.shape]
    least, most = 1, ANY_BATCH
    if shape[0] is None:
        allowed = program.range_constraints[example.shape[0].node.expr]
        least, most = max(int(allowed.lower), 1), int(min(allowed.upper, ANY_BATCH))
    return Signature(shape, example.dtype, least, most)


def _mode_dependent_calls(program: Any) -> Iterator[dict[str, Any]]:
    for node in program.graph.nodes:
        schema = getattr(node.target, "_schema", None)
        if schema is not None and any(word in schema.name for word in MODE_DEPENDENT):
            names = (argument.name for argument in schema.arguments)
            yield dict(zip(names, node.args, strict=False)) | node.kwargs
