"""A model behind the Open Inference (KServe v2) HTTP protocol."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zqba.errors import InputError, describe
from zqba.models.model import Model
from zqba.models.sources.connection import Connection
from zqba.models.sources.settings import Settings, positive, setting
from zqba.models.sources.signature import Adapted, Signature, choose_output, require_one_input

HOST, NAME = r"(?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d{1,5})?", r"/[^/?#@=,\s]+"
MODEL_URL = re.compile(
    rf"((https?://{HOST}(?:{NAME})*/v2)/models{NAME}(?:/versions{NAME})?)(?:/infer)?/?"
)
DTYPES = {"FP32": torch.float32, "FP16": torch.float16, "FP64": torch.float64, "UINT8": torch.uint8}
# The protocol does not tell a client the server's largest batch, and few are below this.
BATCH = 8
# Servers need not describe their input.
UNDESCRIBED = {"name": "input", "datatype": "FP32", "shape": [-1] * 4}


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def load_server(url: str, settings: Settings) -> Model:
    match = MODEL_URL.fullmatch(url)
    if match is None:  # The message does not repeat a URL that may hold a secret.
        raise InputError(
            "A server's URL is http(s)://HOST/v2/models/NAME, with no password or query. "
            "Put a token in the environment variable ZQBA_TOKEN."
        )
    model_url, server_url = match.groups()
    connection = Connection(model_url, settings)
    with _understanding(connection):
        described = connection.get(model_url)
        inputs = described.get("inputs") or [UNDESCRIBED]
        require_one_input([given["name"] for given in inputs], model_url)
        name, datatype = inputs[0]["name"], inputs[0]["datatype"]
        shape = [side if side > 0 else None for side in inputs[0]["shape"]]
        binary = "binary_tensor_data" in connection.get(server_url, optional=True).get(
            "extensions", ()
        )
    if datatype not in DTYPES:
        raise InputError(f"{model_url} takes {datatype}, and zqba sends {', '.join(DTYPES)}.")

    def infer(inputs: Tensor) -> Tensor:
        body, headers = _request(name, datatype, inputs.detach().cpu().numpy(), binary)
        with _understanding(connection):
            reply = connection.post(f"{model_url}/infer", body, headers)
            return _scores(reply, settings.get("output"), model_url)

    batch = math.ceil(setting(settings, "batch", positive, float(BATCH)))
    signature = Signature(shape, DTYPES[datatype], most_batch=batch)
    return Model(Adapted(infer, signature, model_url), name=model_url, remote=True)


def _request(
    name: str, datatype: str, values: np.ndarray, binary: bool
) -> tuple[bytes, dict[str, str]]:
    tensor: dict[str, Any] = {"name": name, "datatype": datatype, "shape": values.shape}
    if binary:
        tensor["parameters"] = {"binary_data_size": values.nbytes}
        header = json.dumps({"inputs": [tensor]}).encode()
        headers = {"Inference-Header-Content-Length": str(len(header))}
        return header + values.tobytes(), headers | {"Content-Type": "application/octet-stream"}
    # An image has at most 768 distinct values, and spelling each once is many times faster.
    distinct, positions = np.unique(values.ravel(), return_inverse=True)
    data = ",".join(distinct.astype(str).astype(object)[positions])
    body = f'{{"inputs": [{{{json.dumps(tensor)[1:-1]}, "data": [{data}]}}]}}'
    return body.encode(), {"Content-Type": "application/json"}


def _scores(reply: Any, stated: str | None, url: str) -> Tensor:
    outputs = {output["name"]: output for output in reply["outputs"]}
    is_float = {name: output["datatype"].startswith("FP") for name, output in outputs.items()}
    output = outputs[choose_output(is_float, stated, url)]
    scores = np.array(output["data"], np.float64).reshape(output["shape"])
    if not np.isfinite(scores).all():
        raise ValueError("some scores are missing or not finite")
    return torch.from_numpy(scores)


@contextmanager
def _understanding(connection: Connection) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(connection.without_token(str(error))) from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        problem = describe(ValueError(connection.without_token(str(error))))
        raise InputError(
            f"The reply from {connection.url} does not follow the Open Inference protocol "
            f"({problem}). Check that the URL names the model."
        ) from None
