"""Telling whether two models are the same network, or related ones."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from zqba.core.images import resize, size_of
from zqba.core.tensors import Inputs
from zqba.models.digest import state_of, tensor_digest
from zqba.models.forward import forward, scores_of
from zqba.models.model import Model
from zqba.models.outputs.scores import ScoreFormat, ScoresError
from zqba.models.trace import Trace

RESPONSE_LENGTH = 16
RESPONSE_TOLERANCE = 2e-3  # As a share of the range of a model's scores on two fixed pictures.
COMPARED_VALUES = 4096
# Unrelated layers of that size correlate at about 0.02, and fine-tuned ones at above 0.9.
LEAST_CORRELATION = 0.3
LEAST_SHARE = 0.5  # Of the layers. Libraries cut some of a network's layers up differently.


@dataclass(frozen=True)
class Identity:
    """What a model is known by. Each sign is None where it cannot be seen or was not recorded.

    Attributes:
        fingerprint: A hash of the weight matrices, however their network is wrapped or named.
        response: The first few logits for two fixed pictures, which survive an export.
        digest: A hash of every value that the model computes with, and of its files.
        response_digest: A hash of all the logits for those pictures. It shows a change inside a
            function that hides its values, but differs between machines.
    """

    fingerprint: str | None
    response: Sequence[float] | None
    digest: str | None = None
    response_digest: str | None = None

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Identity:
        return cls(record["fingerprint"], record.get("response"), record.get("digest"))

    def matches(self, other: Identity) -> bool:
        """Returns whether the weights or the responses agree, which makes an attack white-box."""
        same_weights = bool(self.fingerprint) and self.fingerprint == other.fingerprint
        return same_weights or self._responds_like(other)

    def is_copy_of(self, other: Identity) -> bool:
        """Returns whether every sign agrees that can be compared between machines."""
        responds_alike = self.response == other.response or self._responds_like(other)
        same_digest = self.digest == other.digest or None in (self.digest, other.digest)
        return same_digest and self.fingerprint == other.fingerprint and responds_alike

    def _responds_like(self, other: Identity) -> bool:
        if not self.response or not other.response or len(self.response) != len(other.response):
            return False
        gap = np.abs(np.subtract(self.response, other.response)).max()
        return bool(gap < RESPONSE_TOLERANCE * np.ptp(self.response))


def identify(
    model: Model, modules: Sequence[nn.Module], inputs: Inputs, first: Trace, form: ScoreFormat
) -> Identity:
    """Identifies a model that has just run on `inputs`, in the pass that `first` recorded."""
    hashes = {weight: tensor_digest(weight) for weight in weights_of(modules)}
    matrices = sorted(
        found if weight.dtype == torch.float32 else tensor_digest(weight.float())
        for weight, found in hashes.items()
        if not nn.parameter.is_lazy(weight) and weight.squeeze().ndim > 1
    )
    if model.remote:  # A server is sent only the images that it is scored on.
        return Identity(_joined(matrices), None, model.source_digest)
    everything = [*hashes.values(), *_other_hashes(model, modules, inputs, first)]
    response, response_digest = _response(model, inputs, form)
    return Identity(_joined(matrices), response, _joined(everything), response_digest)


def weights_of(modules: Iterable[nn.Module]) -> list[Tensor]:
    """Returns the modules' parameters, with a shared one only once."""
    return list(dict.fromkeys(w for module in modules for w in module.parameters(recurse=False)))


def share_weights(first: Iterable[Tensor], second: Iterable[Tensor]) -> bool:
    """Returns whether most large layers of the smaller network have a relative in the other."""
    fewer, more = sorted(map(_samples_by_size, (first, second)), key=_count)
    related = sum(
        int(((samples @ more[size].T).amax(dim=1) > LEAST_CORRELATION).sum())
        for size, samples in fewer.items()
        if size in more
    )
    return related > LEAST_SHARE * _count(fewer)


def _other_hashes(
    model: Model, modules: Sequence[nn.Module], inputs: Inputs, first: Trace
) -> list[bytes]:
    """Hashes the model's files, and its values besides parameters that a second pass leaves alone.

    A cache that the first pass fills is then the same whether or not the model had run before,
    and a counter that every pass advances is left out.
    """
    before = {(m, name): tensor_digest(v) for m in modules for name, v in state_of(m).items()}
    second = Trace()
    forward(model, inputs, second.recording())
    state = {(m, name): value for m in modules for name, value in state_of(m).items()}
    hashes = [
        before[key] for key, value in state.items() if before.get(key) == tensor_digest(value)
    ]
    # A tensor that no module saves, such as a global, counts only if both passes read it. Any
    # other may hold uninitialised memory.
    saved = set(map(id, [*weights_of(modules), *state.values()]))
    for tensor, version in second.read.items():
        if first.read.get(tensor) == version and id(tensor) not in saved:
            hashes.append(tensor_digest(tensor))
    return [*hashes, model.source_digest.encode()] if model.source_digest else hashes


def _response(
    model: Model, like: Inputs, form: ScoreFormat
) -> tuple[list[float] | None, str | None]:
    """Returns the response to two fixed, blotchy pictures and its hash, unless they are refused."""
    blotches = (torch.arange(2 * 3 * 8 * 8.0) ** 2 % 97 / 96).view(2, 3, 8, 8)
    pictures = resize(blotches, size_of(like)).clamp(0, 1).to(like.device)
    with suppress(ScoresError):
        logits = torch.cat([form.as_logits(scores_of(model, one[None])) for one in pictures])
        few = logits[:, :RESPONSE_LENGTH].contiguous()
        centred = (few - few.mean(dim=1, keepdim=True)).flatten()  # Softmax loses the mean.
        return centred.tolist() if centred.isfinite().all() else None, tensor_digest(logits).hex()
    return None, None


def _joined(hashes: Sequence[bytes]) -> str | None:
    return hashlib.sha256(b"".join(hashes)).hexdigest() if hashes else None


def _samples_by_size(weights: Iterable[Tensor]) -> dict[int, Tensor]:
    """Returns some values of each large layer, centred and of unit length."""
    samples = defaultdict(list)
    for weight in weights:
        # Filters on a single channel are blobs and edges in any network, related or not.
        if weight.numel() >= COMPARED_VALUES and weight.ndim > 1 and min(weight.shape[:2]) > 3:
            positions = torch.linspace(0, weight.numel() - 1, COMPARED_VALUES, dtype=torch.float64)
            values = weight.detach().cpu().flatten()[positions.long()].float()
            samples[weight.numel()].append(values - values.mean())
    return {size: F.normalize(torch.stack(rows)) for size, rows in samples.items()}


def _count(samples: dict[int, Tensor]) -> int:
    return sum(map(len, samples.values()))
