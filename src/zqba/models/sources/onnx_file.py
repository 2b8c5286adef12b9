"""`model.onnx`, run by onnxruntime."""

import ast
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from zqba.errors import InputError, describe
from zqba.extras import import_extra
from zqba.models.model import Model
from zqba.models.sources.settings import PREPROCESSING_KEYS, Settings, with_settings
from zqba.models.sources.signature import Adapted, Signature, choose_output, require_one_input

DTYPES = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(double)": torch.float64,
    "tensor(uint8)": torch.uint8,
}
CLASS_KEYS = ("classes", "class_names", "labels", "id2label", "names")


def load_onnx(path: Path, settings: Settings) -> Model:
    session = _session(path)
    require_one_input([given.name for given in session.get_inputs()], path.name)
    (images,) = session.get_inputs()
    if images.type not in DTYPES:
        raise InputError(f"{path} takes a {images.type}. Export it with a float or uint8 input.")
    is_float = {
        output.name: DTYPES.get(output.type, torch.uint8).is_floating_point
        for output in session.get_outputs()
    }
    output = choose_output(is_float, settings.get("output"), path.name)

    def run(inputs: Tensor) -> Any:
        return session.run([output], {images.name: inputs.detach().cpu().numpy()})[0]

    shape = [side if isinstance(side, int) and side > 0 else None for side in images.shape]
    network = Adapted(run, Signature(shape or [None] * 4, DTYPES[images.type]), path.name)
    recorded = _recorded(session.get_modelmeta().custom_metadata_map)
    stated = {key: settings[key] for key in PREPROCESSING_KEYS if key in settings}
    return with_settings(Model(network), {**recorded, **stated})


def _session(path: Path) -> Any:
    onnxruntime = import_extra("onnxruntime", "onnx", "An ONNX model")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # Its errors reach the user through ours.
    # Threads that spin between calls would take the cores from the attack.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Named, because one of the other providers sends its work to a web service.
    local = "CUDAExecutionProvider", "CPUExecutionProvider"
    providers = [name for name in local if name in onnxruntime.get_available_providers()]
    try:
        return onnxruntime.InferenceSession(str(path), options, providers=providers)
    except Exception as error:  # onnxruntime's have no common base.
        raise InputError(
            f"{path} is damaged or is not ONNX ({describe(error)}). Export it again, and keep any "
            ".data file beside it."
        ) from error


def _recorded(metadata: dict[str, str]) -> Settings:
    """Class names are taken only as literal values, so that a model cannot name a file to read."""
    recorded = {key: metadata[key] for key in PREPROCESSING_KEYS if key in metadata}
    for key in CLASS_KEYS:
        with suppress(KeyError, ValueError, SyntaxError, TypeError):
            if isinstance(names := ast.literal_eval(metadata[key]), list | dict):
                return recorded | {"classes": json.dumps(names)}
    return recorded
