"""What a run keeps of a target's answers and scores, as columns of its rows."""

import numpy as np
import pyarrow as pa
from torch import Tensor

from zqba.core.decisions import Decision
from zqba.core.resuming import Arrays
from zqba.models.runner import Scored


def score_columns(decision: Decision, clean: Scored, attacked: Scored) -> Arrays:
    before = {f"clean_{name}": values for name, values in _columns(decision, clean).items()}
    return before | _columns(decision, attacked)


def answer_column(name: str, answers: Tensor) -> Arrays:
    """Names a column of classes or, in the plural, one of a multi-label model's yeses and noes."""
    return {name if answers.ndim == 1 else f"{name}s": answers.numpy()}


def as_arrow(values: np.ndarray) -> pa.Array:
    """Converts a column. A row of yeses and noes becomes a list of the outputs that say yes."""
    if values.ndim == 1:
        return pa.array(values, from_pandas=True)  # So that NaN becomes null.
    if values.dtype != bool:
        return pa.ListArray.from_arrays(
            np.arange(len(values) + 1) * values.shape[1], values.ravel()
        )
    return pa.ListArray.from_arrays([0, *values.sum(axis=1).cumsum()], values.nonzero()[1])


def _columns(decision: Decision, scored: Scored) -> Arrays:
    probabilities = decision.probabilities(scored.logits)
    columns = {"correct": scored.correct}
    if decision.thresholds:
        columns["probabilities"] = probabilities
    if scored.predictions.ndim == 1:
        for name, classes in (("label", scored.labels), ("prediction", scored.predictions)):
            columns[f"{name}_probability"] = probabilities.gather(1, classes[:, None])[:, 0]
    plain = {name: values.numpy() for name, values in columns.items()}
    return plain | answer_column("prediction", scored.predictions)
