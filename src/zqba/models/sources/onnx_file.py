"""`model.onnx`, with what its metadata and the Hugging Face files beside it say."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch

from zqba.core.errors import InputError
from zqba.models.model import Model
from zqba.models.outputs.tasks import sigmoid_refusal
from zqba.models.preprocessing import Preprocessing
from zqba.models.sources import hf_config
from zqba.models.sources.digests import digest
from zqba.models.sources.metadata import with_metadata
from zqba.models.sources.onnx_graph import OnnxGraph
from zqba.models.sources.onnx_session import OnnxSession
from zqba.models.sources.processors import PROCESSOR_FILE, with_processor
from zqba.models.sources.settings import Settings
from zqba.models.sources.signature import Adapted, Signature, require_one_input, score_outputs

DTYPES = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(double)": torch.float64,
    "tensor(uint8)": torch.uint8,
}


def load_onnx(path: Path, settings: Settings) -> Model:
    run = OnnxSession(path)
    metadata = run.session.get_modelmeta().custom_metadata_map
    require_one_input([given.name for given in run.session.get_inputs()], path.name)
    (images,) = run.session.get_inputs()
    if images.type not in DTYPES:
        raise InputError(f"{path} takes a {images.type}. Export it with a float or uint8 input.")
    is_float = {
        output.name: DTYPES.get(output.type, torch.uint8).is_floating_point
        for output in run.session.get_outputs()
    }
    run.outputs = score_outputs(is_float, settings.get("output"), path.name)
    graph, shapes = OnnxGraph(path), {out.name: out.shape for out in run.session.get_outputs()}
    widths = [_width(shapes[name]) for name in run.outputs]
    if min(widths) > 1 and all(map(graph.ends_in_sigmoid, run.outputs)):
        raise InputError(f"{path.name} {sigmoid_refusal(widths[0])}")

    shape = [side if isinstance(side, int) and side > 0 else None for side in images.shape]
    signature = Signature(shape or [None] * 4, DTYPES[images.type])
    model = Adapted(run, signature, path.name).model()
    model = replace(model, source_digest=digest(graph.files(), *run.outputs))

    model = _with_config(model, path)
    if (processor := _beside(path, PROCESSOR_FILE)) and "imgsz" not in metadata:
        model = with_processor(model, str(processor.parent), {**metadata, **settings})
        if not signature.dtype.is_floating_point:  # Such a graph normalises for itself.
            plain = replace(model.preprocessing, mean=Preprocessing.mean, std=Preprocessing.std)
            model = replace(model, preprocessing=plain)
    return with_metadata(model, metadata, settings, path.name)


def require_device(model: Model, requested: str | None) -> None:
    """Refuses an ONNX model that would not run on the device that the user asked for."""
    run = model.network.run if isinstance(model.network, Adapted) else None
    if isinstance(run, OnnxSession) and str(requested).startswith("cuda"):
        with suppress(RuntimeError):  # A wrong name is refused where the device is chosen.
            run.require(torch.device(str(requested)))


def _width(shape: list[object]) -> int:
    """How many values an output has for each image, or 1 if the file does not say."""
    return max((side for side in shape[1:] if isinstance(side, int)), default=1)


def _with_config(model: Model, path: Path) -> Model:
    file = _beside(path, hf_config.CONFIG_FILE)
    config = hf_config.read_json(file) if file else {}
    hf_config.require_single_label(config, path.name)
    return replace(model, classes=hf_config.class_names(config))


def _beside(path: Path, name: str) -> Path | None:
    """Hugging Face keeps ONNX files in a folder `onnx`, and their configuration above it."""
    folder = path.absolute().parent
    folders = [folder, folder.parent] if folder.name.lower() == "onnx" else [folder]
    return next((each / name for each in folders if (each / name).is_file()), None)
