"""A graph from `torch.export` (`.pt2`) or TorchScript. Both hold code, as a `.py` file does."""

import io
import json
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export.passes import move_to_device_pass
from torch.utils._pytree import tree_unflatten

from zqba.core.errors import InputError
from zqba.core.extras import import_extra
from zqba.core.library_errors import as_input_error
from zqba.models.model import Model
from zqba.models.sources.adapter import ANY_BATCH, Adapter, Reloading, require_one_input
from zqba.models.sources.files import digest, existing_file
from zqba.models.sources.metadata import with_metadata
from zqba.models.sources.settings import Settings

MODE_DEPENDENT = re.compile("dropout|batch_norm")  # Operators that act differently in training.
METADATA_FILE = "config.txt"  # Where Ultralytics keeps its JSON in a TorchScript archive.
# As the JSON files in a `.pt2` archive spell them.
TRANSFORMERS_TYPE = re.compile(rb'\\"type\\": ?\\"(transformers(?:\.\w+)+)\.\w+\\"')
ACCELERATOR = re.compile(rb'\{"type": ?"(?!cpu"|meta")\w+", ?"index": ?(?:\d+|null)\}')
CPU = b'{"type": "cpu", "index": null}'


def load(name: str, settings: Settings) -> Model:
    path = existing_file(name)
    if path.suffix.lower() == ".pt2":
        return _Program(path).model(source_digest=digest([path]))
    extra_files: dict[str, Any] = {METADATA_FILE: b""}
    module = _read_script(path, torch.device("cpu"), extra_files)
    _require_eval_mode(_script_calls(module), path)
    metadata = {}
    with suppress(ValueError, AttributeError):  # Others may keep anything under that name.
        metadata = {key: str(v) for key, v in json.loads(extra_files[METADATA_FILE]).items()}
    model = Model(Reloading(module, partial(_read_script, path)), source_digest=digest([path]))
    return with_metadata(model, metadata, settings, path.name)


class _Program(Adapter):
    """Calls a `.pt2` as it was called for the export: by position, by keyword or with a dict."""

    def __init__(self, path: Path) -> None:
        program = _read_program(path)
        _require_eval_mode(_program_calls(program), path)
        specifications = program.graph_signature.input_specs
        arguments = [given.arg for given in specifications if given.kind.name == "USER_INPUT"]
        # An argument that the export fixed, such as a flag, has a `value`.
        inputs = [given.name for given in arguments if not hasattr(given, "value")]
        require_one_input(inputs, path.name)
        example = next(node.meta["val"] for node in program.graph.nodes if node.name == inputs[0])
        shape = [side if isinstance(side, int) else None for side in example.shape]
        fewest, most = ANY_BATCH
        if shape[0] is None:
            allowed = program.range_constraints[example.shape[0].node.expr]
            fewest, most = max(int(allowed.lower), fewest), int(min(allowed.upper, most))
        super().__init__(path.name, shape, example.dtype, (fewest, most))
        self.program = Reloading(program.module(), partial(_program_on, path))
        self._arguments, self._structure = arguments, program.call_spec.in_spec

    def run(self, inputs: Tensor) -> Any:
        values = [getattr(given, "value", inputs) for given in self._arguments]
        args, kwargs = tree_unflatten(values, self._structure)
        return self.program.on(inputs.device)(*args, **kwargs)


def _program_on(path: Path, device: torch.device) -> Any:
    return move_to_device_pass(_read_program(path), device).module()


def _read_program(path: Path) -> Any:
    """Loads a `.pt2` onto the CPU, wherever it was exported."""
    problem = f"{path} is damaged, or is not from this version of torch.export"
    with as_input_error(problem, "Export it again."), zipfile.ZipFile(path) as archive:
        graphs = b"".join(archive.read(n) for n in archive.namelist() if n.endswith(".json"))
        # Importing an output's class registers it with torch, which cannot load it otherwise.
        for module in set(TRANSFORMERS_TYPE.findall(graphs)):
            import_extra(module.decode(), "hf", "A model with a transformers output")
        with _for_the_cpu(archive) if ACCELERATOR.search(graphs) else path.open("rb") as file:
            return torch.export.load(file)


def _for_the_cpu(archive: zipfile.ZipFile) -> io.BytesIO:
    """Copies an archive with the CPU as its device, since `torch.export.load` cannot map one."""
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
    rewritten.seek(0)
    return rewritten


def _read_script(path: Path, device: torch.device, extra_files: Any = None) -> Any:
    problem = f"{path} is damaged, or is not TorchScript that this version of torch can load"
    fix = "Export the model again, with torch.export."
    with as_input_error(problem, fix), warnings.catch_warnings(), path.open("rb") as file:
        warnings.filterwarnings("ignore", "`torch.jit.load`")  # It is deprecated.
        from torch.jit import _serialization  # torch has no public reader any more.

        module = _serialization.load(file, device, extra_files).eval()
    if not module._c._has_method("forward"):
        raise InputError(f"{path} has no forward method. Call it from a file.py:function.")
    return module


def _require_eval_mode(calls: Iterable[dict[str, Any]], path: Path) -> None:
    """Refuses a graph in train mode, given the constant arguments of its `MODE_DEPENDENT` calls."""
    for given in calls:
        changes_output = given.get("p") != 0 and given.get("running_mean", True) is not None
        if given.get("train", given.get("training")) and changes_output:
            raise InputError(
                f"{path} was exported in train mode, which fixes dropout and batch statistics "
                "into it. Call model.eval() and export it again."
            )


def _program_calls(program: Any) -> Iterator[dict[str, Any]]:
    for node in program.graph.nodes:
        schema = getattr(node.target, "_schema", None)
        if schema is not None and MODE_DEPENDENT.search(schema.name):
            names = (argument.name for argument in schema.arguments)
            yield dict(zip(names, node.args, strict=False)) | node.kwargs


def _script_calls(module: Any) -> Iterator[dict[str, Any]]:
    # Tracing makes the mode a constant. A script reads it as it runs, and so shows none here.
    graph = module.inlined_graph  # Its nodes live only as long as it does.
    for node in graph.nodes():
        if node.kind().startswith("aten::") and MODE_DEPENDENT.search(node.kind()):
            arguments = torch._C.parse_schema(node.schema()).arguments
            yield {
                argument.name: value.toIValue()
                for argument, value in zip(arguments, node.inputs(), strict=False)
                if value.node().kind() == "prim::Constant"
            }
