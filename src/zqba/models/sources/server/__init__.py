"""A model behind the Open Inference (KServe v2) HTTP protocol."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import torch
from torch import Tensor

from zqba.core.errors import InputError, describe
from zqba.models.model import Model
from zqba.models.sources import adapter
from zqba.models.sources.files import digest
from zqba.models.sources.server.connection import TOKEN_VARIABLE, Connection, RequestError
from zqba.models.sources.settings import (
    SERVER_KEYS,
    URL_FORM,
    Settings,
    positive,
    setting,
    split_settings,
)

OWN_SETTINGS = (*SERVER_KEYS, "output")
HOST, NAME = r"(?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d{1,5})?", r"/[^/?#@=,\s]+"
MODEL_URL = re.compile(
    rf"((https?://{HOST}(?:{NAME})*/v2)/models{NAME}(?:/versions{NAME})?)(?:/infer)?/?"
)
FLOATS = {"FP32": torch.float32, "FP16": torch.float16, "FP64": torch.float64}
INPUT_TYPES, SCORE_TYPES = FLOATS | {"UINT8": torch.uint8}, FLOATS | {"BF16": torch.bfloat16}
JSON_LENGTH = "Inference-Header-Content-Length"  # Binary data follows that many bytes of JSON.
# The protocol does not tell a client the server's largest batch, so a refusal halves this.
BATCH = 8.0
# Triton refuses too large a batch with 400, and MLServer passes on a model's own error as 500.
REFUSALS, TOO_LARGE = (400, 422, 500), 413
# Servers need not describe their input.
UNDESCRIBED = {"name": "input", "datatype": "FP32", "shape": [-1] * 4}


def load(name: str, settings: Settings) -> Model:
    if (match := MODEL_URL.fullmatch(name)) is None:
        raise InputError(URL_FORM)  # It does not repeat the URL, which may hold a secret.
    if "weights" in settings:
        raise InputError("A server holds its model's weights itself. Remove weights=.")
    (url, server_url), output = match.groups(), settings.get("output")
    batch = math.ceil(setting(settings, "batch", positive, BATCH))
    connection = Connection(url, settings)
    with _reading_replies(connection):
        network = _Served(connection, server_url, output, batch)
    # Nothing else tells a run on one of a model's outputs from a run on another.
    source_digest = None if output is None else digest([], url, output)
    return network.model(name=url, remote=True, source_digest=source_digest)


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def require_one_token_holder(sources: Iterable[object]) -> None:
    """Refuses a run in which the default token would go to more than one server."""
    urls = [split_settings(str(source)) for source in sources if is_url(source)]
    servers = {urlsplit(url)[:2] for url, settings in urls if "token" not in settings}
    if len(servers) > 1 and os.environ.get(TOKEN_VARIABLE):
        raise InputError(
            f"There are several servers, and {TOKEN_VARIABLE} would go to all. Give each URL "
            ",token=VARIABLE, or ,token= for none."
        )


class _Served(adapter.Adapter):
    """Asks the server what the model takes, and then for the scores of each batch."""

    def __init__(self, connection: Connection, server: str, output: str | None, batch: int) -> None:
        url = connection.url
        described = json.loads(connection.request("GET", url).body)
        inputs = described.get("inputs") or [UNDESCRIBED]
        adapter.require_one_input([given["name"] for given in inputs], url)
        if (datatype := inputs[0]["datatype"]) not in INPUT_TYPES:
            raise InputError(f"{url} takes {datatype}, and zqba sends {', '.join(INPUT_TYPES)}.")
        shape = [side if side > 0 else None for side in inputs[0]["shape"]]
        super().__init__(url, shape, INPUT_TYPES[datatype], (1, batch))
        self._connection, self._largest_accepted, self._binary = connection, 0, False
        self._input = {"name": inputs[0]["name"], "datatype": datatype}
        # A server need not describe itself, and is then sent JSON.
        with suppress(RequestError, json.JSONDecodeError, UnicodeError):
            about = json.loads(connection.request("GET", server, retry=False).body)
            self._binary = "binary_tensor_data" in about.get("extensions", ())

        outputs = {given["name"]: given["datatype"] for given in described.get("outputs") or ()}
        # JSON has no 16-bit floats, and not every server lists the extensions that it has.
        binary_reply = self._binary or not {"FP16", "BF16"}.isdisjoint(outputs.values())
        self._output = name = output and adapter.output_name(list(outputs), output)
        self._wanted: dict[str, Any]  # The part of a request that says what to return, and how.
        # A position that the description does not resolve can only be looked up in the reply.
        if name is not None and (name in outputs or not name.lstrip("-").isdecimal()):
            form = {"parameters": {"binary_data": True}} if binary_reply else {}
            self._wanted = {"outputs": [{"name": name, **form}]}
        else:
            self._wanted = {"parameters": {"binary_data_output": True}} if binary_reply else {}

    def run(self, inputs: Tensor) -> Any:
        body, headers = self._encode(inputs.detach().cpu().numpy())
        with _reading_replies(self._connection):
            try:
                reply = self._connection.request("POST", f"{self.name}/infer", body, headers)
            except RequestError as error:
                untried = len(inputs) > self._largest_accepted
                if error.status == TOO_LARGE or (untried and error.status in REFUSALS):
                    raise adapter.BatchRefusedError(str(error)) from None
                raise
            self._largest_accepted = max(self._largest_accepted, len(inputs))
            outputs = _decode(*reply)
            is_float = {name: outputs[name]["datatype"] in SCORE_TYPES for name in outputs}
            names = adapter.score_outputs(is_float, self._output, self.name)
            return adapter.alone_or_by_name(names, [_scores(outputs[name]) for name in names])

    def _encode(self, values: np.ndarray) -> tuple[bytes, dict[str, str]]:
        """Returns the body and the headers of a request for the scores of one batch."""
        tensor: dict[str, Any] = self._input | {"shape": values.shape}
        if self._binary:
            tensor["parameters"] = {"binary_data_size": values.nbytes}
            header = json.dumps(self._wanted | {"inputs": [tensor]}).encode()
            headers = {JSON_LENGTH: str(len(header)), "Content-Type": "application/octet-stream"}
            return header + values.tobytes(), headers
        # An image has at most 768 distinct values, and spelling each once is many times faster.
        distinct, positions = np.unique(values.ravel(), return_inverse=True)
        data = ",".join(distinct.astype(str).astype(object)[positions])
        without_data = json.dumps(self._wanted | {"inputs": [tensor | {"data": []}]})
        start, _, end = without_data.rpartition("[]")
        return f"{start}[{data}]{end}".encode(), {"Content-Type": "application/json"}


def _decode(body: bytes, headers: Mapping[str, str]) -> dict[str, Any]:
    """Returns the outputs in a reply by name, each with its `data` as a list or as bytes."""
    position = int(headers.get(JSON_LENGTH, len(body)))
    outputs = json.loads(body[:position])["outputs"]
    for output in outputs:
        if (size := (output.get("parameters") or {}).get("binary_data_size")) is not None:
            output["data"] = bytearray(body[position : position + size])
            position += size
    return {output["name"]: output for output in outputs}


def _scores(output: Mapping[str, Any]) -> Tensor:
    if isinstance(data := output["data"], bytearray):
        data = torch.frombuffer(data, dtype=SCORE_TYPES[output["datatype"]]).double().numpy()
    if not np.isfinite(values := np.asarray(data, np.float64)).all():
        raise ValueError("some scores are missing or not finite")
    return torch.from_numpy(values.reshape(output["shape"]))


@contextmanager
def _reading_replies(connection: Connection) -> Iterator[None]:
    """Blames the server for a malformed reply, and keeps the token out of every message."""
    try:
        yield
    except InputError as error:
        raise type(error)(connection.without_token(str(error))) from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        problem = describe(ValueError(connection.without_token(str(error))))
        raise InputError(
            f"The reply from {connection.url} does not follow the Open Inference protocol "
            f"({problem}). Check that the URL names the model."
        ) from None
