"""ONNX Runtime, on the device that the images are on."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from zqba.core.errors import InputError, describe
from zqba.core.extras import import_extra
from zqba.models.sources.memory import explaining_memory
from zqba.models.sources.signature import alone_or_by_name

# Providers are always named, because one of the others sends its work to a web service.
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class OnnxSession:
    """Runs one file. Images from a device that ONNX Runtime cannot use are scored on the CPU."""

    def __init__(self, path: Path) -> None:
        self._path, self._gpu = path, None
        self.session = self._open()
        self.outputs: list[str] = []  # The names of those to compute.

    def __call__(self, inputs: Tensor) -> Any:
        self._move(inputs.device)
        images = {self.session.get_inputs()[0].name: inputs.detach().cpu().numpy()}
        arrays = self.session.run(self.outputs, images)
        tensors = (torch.from_numpy(array).to(inputs.device) for array in arrays)
        return alone_or_by_name(dict(zip(self.outputs, tensors, strict=True)))

    def require(self, device: torch.device) -> None:
        """Refuses a GPU that the user asked for, if ONNX Runtime would not run on it."""
        self._move(device)
        # A provider whose libraries are missing is left out of the session without an error.
        if device.type == "cuda" and CUDA not in self.session.get_providers():
            raise InputError(
                f"{self._path.name} cannot run on {device}: ONNX Runtime has no working {CUDA}. "
                "Install onnxruntime-gpu in place of onnxruntime, or choose the device cpu."
            )

    def _move(self, device: torch.device) -> None:
        gpu: Any = (device.index or 0) if device.type == "cuda" else None
        if gpu != self._gpu and CUDA in _onnxruntime().get_available_providers():
            with explaining_memory(self._path.name):
                self.session, self._gpu = self._open(gpu), gpu

    def _open(self, gpu: int | None = None) -> Any:
        onnxruntime = _onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 4  # Its errors reach the user through ours.
        # Threads that spin between calls would take the cores from the attack.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        providers = [CPU] if gpu is None else [(CUDA, {"device_id": gpu, "use_tf32": 0}), CPU]
        try:
            session = onnxruntime.InferenceSession(str(self._path), options, providers=providers)
        except Exception as error:  # onnxruntime's have no common base.
            raise InputError(
                f"{self._path} is damaged or is not ONNX ({describe(error)}). Export it again, "
                "and keep any .data file beside it."
            ) from error
        session.disable_fallback()  # After an error, it would go on with other providers.
        return session


def _onnxruntime() -> Any:
    return import_extra("onnxruntime", "onnx", "An ONNX model")
