"""The bodies of Open Inference requests and replies, as JSON or with binary tensor data."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

JSON_LENGTH = "Inference-Header-Content-Length"  # Binary data follows that many bytes of JSON.
FLOATS = {
    "FP16": torch.float16,
    "BF16": torch.bfloat16,
    "FP32": torch.float32,
    "FP64": torch.float64,
}


class Output(NamedTuple):
    described: Mapping[str, Any]
    binary_data: bytes | None

    @property
    def is_float(self) -> bool:
        return self.described["datatype"] in FLOATS

    def scores(self) -> Tensor:
        if self.binary_data is None:
            values = np.array(self.described["data"], np.float64)
        else:
            dtype = FLOATS[self.described["datatype"]]
            values = torch.frombuffer(bytearray(self.binary_data), dtype=dtype).double().numpy()
        if not np.isfinite(values).all():
            raise ValueError("some scores are missing or not finite")
        return torch.from_numpy(values.reshape(self.described["shape"]))


def wishes(output: str | None, *, binary: bool) -> dict[str, Any]:
    """The part of a request that says which output to return, and in what form."""
    if output is None:
        return {"parameters": {"binary_data_output": True}} if binary else {}
    form = {"parameters": {"binary_data": True}} if binary else {}
    return {"outputs": [{"name": output, **form}]}


def encode(
    name: str, datatype: str, values: np.ndarray, wished: Mapping[str, Any], *, binary: bool
) -> tuple[bytes, dict[str, str]]:
    """The body and the headers of a request with one input."""
    tensor: dict[str, Any] = {"name": name, "datatype": datatype, "shape": values.shape}
    if binary:
        tensor["parameters"] = {"binary_data_size": values.nbytes}
        header = json.dumps({**wished, "inputs": [tensor]}).encode()
        headers = {JSON_LENGTH: str(len(header)), "Content-Type": "application/octet-stream"}
        return header + values.tobytes(), headers
    # An image has at most 768 distinct values, and spelling each once is many times faster.
    distinct, positions = np.unique(values.ravel(), return_inverse=True)
    data = ",".join(distinct.astype(str).astype(object)[positions])
    start, _, end = json.dumps({**wished, "inputs": [tensor | {"data": []}]}).rpartition("[]")
    return f"{start}[{data}]{end}".encode(), {"Content-Type": "application/json"}


def decode(body: bytes, headers: Mapping[str, str]) -> dict[str, Output]:
    """The outputs in a reply, by name."""
    position, outputs = int(headers.get(JSON_LENGTH, len(body))), {}
    for described in json.loads(body[:position])["outputs"]:
        size = (described.get("parameters") or {}).get("binary_data_size")
        data = None if size is None else body[position : position + size]
        outputs[described["name"]] = Output(described, data)
        position += size or 0
    return outputs
