"""Calling somebody else's network as it was written, and leaving it as it was."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from torch import Tensor, nn

from zqba.core.errors import InputError, describe
from zqba.core.library_errors import memory_errors
from zqba.core.tensors import Inputs
from zqba.models.eval_mode import eval_mode
from zqba.models.model import Model
from zqba.models.outputs.scores import ForwardError, ScoresError, read_scores
from zqba.models.torch_flags import full_precision, uncompiled

Context = AbstractContextManager[Any]


def forward(model: Model, inputs: Inputs, within: Context | None = None) -> Any:
    """Returns the network's output for framed inputs. Only the network's code runs `within`."""
    normalised = model.normalise(inputs).to(model.dtype)
    try:
        with running(model), within or nullcontext():
            return model.network(normalised)
    except MemoryError:
        raise
    except InputError as error:
        if model.remote:  # A failed request says nothing about the batch.
            raise
        raise ScoresError(str(error)) from error
    except Exception as error:
        raise ForwardError(
            f"{model.name} failed on a batch shaped {tuple(normalised.shape)} ({describe(error)}). "
            "If it needs another size, add ,size=HEIGHTxWIDTH to its name."
        ) from error


def scores_of(model: Model, inputs: Inputs, within: Context | None = None) -> Tensor:
    """Returns the scores in that output, which may be logits or probabilities."""
    return read_scores(forward(model, inputs, within), len(inputs), model.name, model.output)


@contextmanager
def running(model: Model, *modules: nn.Module) -> Iterator[None]:
    """Runs a network's code, forwards or backwards, in eval mode and in its own precision."""
    try:
        with (
            memory_errors(f"running {model.name}"),
            full_precision(),
            uncompiled(),
            eval_mode(model.network, *modules),
        ):
            yield
    except SystemExit as error:
        raise InputError(
            f"{model.name} called sys.exit({error.code!r}) while it ran, so it gave no scores. "
            "Remove that call from the model, or fix what leads to it."
        ) from error
