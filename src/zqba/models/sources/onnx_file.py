"""`model.onnx`, with what its metadata and the Hugging Face files beside it say."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from zqba.core.errors import InputError
from zqba.core.extras import import_extra
from zqba.core.library_errors import as_input_error, memory_errors
from zqba.models.model import Model
from zqba.models.outputs.tasks import sigmoid_refusal
from zqba.models.preprocessing import Preprocessing
from zqba.models.sources import adapter
from zqba.models.sources.files import CONFIG_FILE, digest, existing_file
from zqba.models.sources.hugging_face.processors import PROCESSOR_FILE, with_processor
from zqba.models.sources.metadata import class_names, read_config, task_of, with_metadata
from zqba.models.sources.settings import Settings

OWN_SETTINGS = ("output",)  # ONNX Runtime then computes no other.
DTYPES = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(double)": torch.float64,
    "tensor(uint8)": torch.uint8,
}
KEEP_VALUES = ("Identity", "Cast", "Flatten", "Reshape", "Squeeze")
# Providers are always named, because one of the others sends its work to a web service.
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def load(name: str, settings: Settings) -> Model:
    path = existing_file(name)
    network = _Session(path, settings.get("output"))
    onnx = import_extra("onnx", "onnx", "An ONNX model")
    graph = onnx.load(path, "protobuf", load_external_data=False).graph
    data_files = [path.parent / location for location in sorted(set(_data_locations(graph)))]
    config = read_config(file, path.name) if (file := _beside(path, CONFIG_FILE)) else {}
    model = network.model(
        classes=class_names(config),
        task=task_of(config),
        source_digest=digest([path, *filter(Path.is_file, data_files)], *network.outputs),
    )
    metadata = network.session.get_modelmeta().custom_metadata_map
    if (processor := _beside(path, PROCESSOR_FILE)) and "imgsz" not in metadata:
        model = with_processor(model, str(processor.parent), {**metadata, **settings})
        if not network.dtype.is_floating_point:  # Such a graph normalises for itself.
            plain = replace(model.preprocessing, mean=Preprocessing.mean, std=Preprocessing.std)
            model = replace(model, preprocessing=plain)
    model = with_metadata(model, metadata, settings, path.name)
    shapes = {output.name: output.shape for output in network.session.get_outputs()}
    widths = [_width(shapes[output]) for output in network.outputs]
    squashed = min(widths) > 1 and all(_ends_in_sigmoid(graph, name) for name in network.outputs)
    if squashed and not (model.is_multilabel or "task" in settings):
        raise InputError(f"{path.name} {sigmoid_refusal(widths[0])}")
    return model


class _Session(adapter.Adapter):
    """Runs a file on the device that the images are on, or on the CPU if ONNX Runtime cannot."""

    def __init__(self, path: Path, output: str | None) -> None:
        session = _open(path, gpu=None)
        adapter.require_one_input([given.name for given in session.get_inputs()], path.name)
        (images,) = session.get_inputs()
        if (dtype := DTYPES.get(images.type)) is None:
            raise InputError(f"{path} takes {images.type}. Export it with a float or uint8 input.")
        shape = [side if isinstance(side, int) and side > 0 else None for side in images.shape]
        super().__init__(path.name, shape or [None] * 4, dtype, adapter.ANY_BATCH)
        floats = [name for name in DTYPES if DTYPES[name].is_floating_point]
        is_float = {given.name: given.type in floats for given in session.get_outputs()}
        self.outputs = adapter.score_outputs(is_float, output, path.name)
        self.session, self._path, self._input = session, path, images.name
        self._gpu: int | None = None

    def run(self, inputs: Tensor) -> Any:
        self._move(inputs.device.index if inputs.is_cuda else None)
        arrays = self.session.run(self.outputs, {self._input: inputs.detach().cpu().numpy()})
        tensors = [torch.from_numpy(array).to(inputs.device) for array in arrays]
        return adapter.alone_or_by_name(self.outputs, tensors)

    def require_device(self, device: str) -> None:
        if cuda := re.fullmatch(r"cuda(?::(\d+))?", device):
            self._move(int(cuda[1] or 0))
            # A provider whose libraries are missing is left out of the session without an error.
            if CUDA not in self.session.get_providers():
                raise InputError(
                    f"{self.name} cannot run on {device}: ONNX Runtime has no working {CUDA}. "
                    "Install onnxruntime-gpu in place of onnxruntime, or choose the device cpu."
                )

    def _move(self, gpu: int | None) -> None:
        if gpu != self._gpu and CUDA in _onnxruntime().get_available_providers():
            with memory_errors(f"loading {self.name}"):
                self.session, self._gpu = _open(self._path, gpu), gpu


def _open(path: Path, gpu: int | None) -> Any:
    options = _onnxruntime().SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # Its errors reach the user through ours.
    # Threads that spin between calls would take the cores from the attack.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [CPU] if gpu is None else [(CUDA, {"device_id": gpu, "use_tf32": 0}), CPU]
    fix = "Export it again, and keep any .data file beside it."
    with as_input_error(f"{path} is damaged or is not ONNX", fix):
        session = _onnxruntime().InferenceSession(str(path), options, providers=providers)
    session.disable_fallback()  # After an error, it would go on with other providers.
    return session


def _onnxruntime() -> Any:
    return import_extra("onnxruntime", "onnx", "An ONNX model")


def _width(shape: list[object]) -> int:
    """Returns how many values an output has for each image, or 1 if the file does not say."""
    return max((side for side in shape[1:] if isinstance(side, int)), default=1)


def _ends_in_sigmoid(graph: Any, output: str) -> bool:
    makers = {name: node for node in graph.node for name in node.output}
    while (node := makers.get(output)) and node.op_type in KEEP_VALUES:
        output = node.input[0]
    return node is not None and node.op_type in ("Sigmoid", "HardSigmoid")


def _data_locations(graph: Any) -> Iterator[str]:
    """Yields the names of the other files that hold the weights of a graph and its subgraphs."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        yield from (entry.value for entry in tensor.external_data if entry.key == "location")
    for attribute in attributes:
        yield from _data_locations(attribute.g)


def _beside(path: Path, name: str) -> Path | None:
    """Finds a file in the model's folder, or above it if that is `onnx`, as on Hugging Face."""
    folder = path.absolute().parent
    folders = [folder, folder.parent] if folder.name.lower() == "onnx" else [folder]
    return next((each / name for each in folders if (each / name).is_file()), None)
