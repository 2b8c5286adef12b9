"""`model.pt2`, from `torch.export`. Loading one can run code, as a `.py` file does."""

from pathlib import Path
from typing import Any

import torch

from zqba.errors import InputError, describe
from zqba.models.model import Model
from zqba.models.sources.settings import Settings
from zqba.models.sources.signature import ANY_BATCH, Adapted, Signature, require_one_input


def load_exported(path: Path, _settings: Settings) -> Model:
    try:
        with path.open("rb") as file:
            program = torch.export.load(file)
    except Exception as error:
        raise InputError(
            f"{path} is damaged, or is not from this version of torch.export ({describe(error)}). "
            "Export it again."
        ) from error
    if any(map(_is_training, program.graph.nodes)):
        raise InputError(
            f"{path} was exported in train mode, which fixes dropout and batch statistics into "
            "it. Call model.eval() and export it again."
        )
    inputs = list(map(str, program.graph_signature.user_inputs))
    require_one_input(inputs, path.name)
    example = next(node.meta["val"] for node in program.graph.nodes if node.name == inputs[0])
    shape = [side if isinstance(side, int) else None for side in example.shape]
    least, most = 1, ANY_BATCH
    if shape[0] is None:
        allowed = program.range_constraints[example.shape[0].node.expr]
        least, most = max(int(allowed.lower), 1), int(min(allowed.upper, ANY_BATCH))
    signature = Signature(shape, example.dtype, least, most)
    return Model(Adapted(program.module(), signature, path.name))


def _is_training(node: Any) -> bool:
    schema = getattr(node.target, "_schema", None)
    if schema is None or not any(word in schema.name for word in ("dropout", "batch_norm")):
        return False
    given = dict(zip((a.name for a in schema.arguments), node.args, strict=False)) | node.kwargs
    changes_output = given.get("p", 1) > 0 and given.get("running_mean", True) is not None
    return bool(given.get("train", given.get("training"))) and changes_output
