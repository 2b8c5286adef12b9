"""A model behind the Open Inference (KServe v2) HTTP protocol."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from zqba.core.errors import InputError, describe
from zqba.models.model import Model
from zqba.models.sources.connection import Connection, RequestError
from zqba.models.sources.digests import digest
from zqba.models.sources.open_inference import decode, encode, wishes
from zqba.models.sources.settings import Settings, positive, setting
from zqba.models.sources.signature import (
    Adapted,
    BatchRefusedError,
    Signature,
    alone_or_by_name,
    output_name,
    require_one_input,
    score_outputs,
)

HOST, NAME = r"(?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d{1,5})?", r"/[^/?#@=,\s]+"
MODEL_URL = re.compile(
    rf"((https?://{HOST}(?:{NAME})*/v2)/models{NAME}(?:/versions{NAME})?)(?:/infer)?/?"
)
# A password may hold a slash or a comma, and `pathlib` leaves a URL only one of its slashes.
WITH_PASSWORD = re.compile(r"(?i)(?:://|https?:/)(?:[^/]*@|[^/:]*:(?!\d+/(?:.*/)?v2/).*@)")
URL_FORM = (
    "A server's URL is http(s)://HOST/v2/models/NAME, with no password or query. "
    "Put a token in the environment variable ZQBA_TOKEN."
)
DTYPES = {"FP32": torch.float32, "FP16": torch.float16, "FP64": torch.float64, "UINT8": torch.uint8}
# The protocol does not tell a client the server's largest batch, so a refusal halves this.
BATCH = 8
# Triton refuses too large a batch with 400, and MLServer passes on a model's own error as 500.
REFUSALS, TOO_LARGE = (400, 422, 500), 413
# Servers need not describe their input.
UNDESCRIBED = {"name": "input", "datatype": "FP32", "shape": [-1] * 4}


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def require_no_password(specification: str) -> None:
    """Comes before all else, since other messages, and a model's name, repeat what was given."""
    if WITH_PASSWORD.search(specification):
        raise InputError(URL_FORM)


def load_server(url: str, settings: Settings) -> Model:
    match = MODEL_URL.fullmatch(url)
    if match is None:  # The message does not repeat a URL that may hold a secret.
        raise InputError(URL_FORM)
    model_url, server_url = match.groups()
    connection = Connection(model_url, settings)
    with _understanding(connection):
        served = _Served(connection, server_url, settings.get("output"))
    batch = math.ceil(setting(settings, "batch", positive, float(BATCH)))
    signature = Signature(served.shape, DTYPES[served.datatype], most_batch=batch)
    model = Adapted(served, signature, model_url).model()
    # Nothing else tells a run on one of a model's outputs from a run on another.
    source_digest = digest([], model_url, settings["output"]) if "output" in settings else None
    return replace(model, name=model_url, remote=True, source_digest=source_digest)


class _Served:
    """Asks the server what the model takes, and then for the scores of each batch."""

    def __init__(self, connection: Connection, server_url: str, output: str | None) -> None:
        self._connection, url = connection, connection.url
        described = connection.get(url)
        inputs = described.get("inputs") or [UNDESCRIBED]
        require_one_input([given["name"] for given in inputs], url)
        self._name, self.datatype = inputs[0]["name"], inputs[0]["datatype"]
        if self.datatype not in DTYPES:
            raise InputError(f"{url} takes {self.datatype}, and zqba sends {', '.join(DTYPES)}.")
        self.shape = [side if side > 0 else None for side in inputs[0]["shape"]]

        extensions = connection.get(server_url, optional=True).get("extensions", ())
        self._binary = "binary_tensor_data" in extensions
        outputs = {given["name"]: given["datatype"] for given in described.get("outputs") or ()}
        # JSON has no 16-bit floats, and not every server lists the extensions that it has.
        binary_reply = self._binary or not {"FP16", "BF16"}.isdisjoint(outputs.values())
        self._output = None if output is None else output_name(list(outputs), output)
        # A position that the description does not resolve can only be looked up in the reply.
        is_name = self._output in outputs or not str(self._output).lstrip("-").isdecimal()
        self._wishes = wishes(self._output if is_name else None, binary=binary_reply)
        self._largest_accepted = 0

    def __call__(self, inputs: Tensor) -> Any:
        values, url = inputs.detach().cpu().numpy(), self._connection.url
        request = encode(self._name, self.datatype, values, self._wishes, binary=self._binary)
        with _understanding(self._connection):
            try:
                reply = self._connection.post(f"{url}/infer", *request)
            except RequestError as error:
                untried = len(inputs) > self._largest_accepted
                if error.status == TOO_LARGE or (untried and error.status in REFUSALS):
                    raise BatchRefusedError(str(error)) from None
                raise
            self._largest_accepted = max(self._largest_accepted, len(inputs))
            outputs = decode(reply.body, reply.headers)
            is_float = {name: output.is_float for name, output in outputs.items()}
            names = score_outputs(is_float, self._output, url)
            return alone_or_by_name({name: outputs[name].scores() for name in names})


@contextmanager
def _understanding(connection: Connection) -> Iterator[None]:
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
