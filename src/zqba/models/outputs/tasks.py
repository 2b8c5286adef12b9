"""Signs that a network's outputs are not the scores of exclusive classes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from zqba.models.model import Model
from zqba.models.rewrites import operation
from zqba.models.sources.metadata import MULTILABEL_PROBLEM
from zqba.models.trace import Trace, is_among

EMBEDDING_NAMES = re.compile(r"(embeds|embeddings?|features|poole[dr]_output|hidden_state)$")
HEAD_NAMES = ("fc", "classifier", "head", "heads", "last_linear")
# The widths at which timm's towers of image-text models end in a projection, not in classes.
EMBEDDING_WIDTHS = (512, 640, 768, 1024, 1280)
STATE_THE_TASK = "add ,task=multilabel to its name, or give that to its zqba.Model"
NORMALISATIONS = ("batch_norm", "layer_norm", "group_norm", "rms_norm")
LAYERS = (*NORMALISATIONS, "linear", "conv1d", "conv2d", "matmul", "mm", "addmm", "einsum")


class NonClassifierSigns(NamedTuple):
    """What shows that a model is not what it is taken for. A reason follows its name."""

    why_features: str | None
    why_another_task: str | None
    ends_in_normalisation: bool  # A weaker sign of features, which labels can overrule.


def with_declared_task(model: Model, scores: Tensor, trace: Trace) -> Model:
    """Honours the `problem_type` of a transformers network. A single output is binary anyway."""
    declared = MULTILABEL_PROBLEM in _problem_types(model, trace.modules_that_returned(scores))
    is_multilabel = (model.is_multilabel or declared) and scores.shape[1] > 1
    return replace(model, task="multilabel" if is_multilabel else None)


def non_classifier_signs(
    model: Model, scores: Tensor, trace: Trace, *, adds_up_to_one: bool
) -> NonClassifierSigns:
    """Judges a model by its `scores` for one image, and by the pass that gave them."""
    sources = trace.modules_that_returned(scores)
    squashed = is_among(scores, trace.sigmoid_outputs) or _script_ends_in_sigmoid(sources, scores)
    layers = [name for call in trace.calls if (name := operation(call.function)) in LAYERS]
    return NonClassifierSigns(
        _why_features(model, scores, sources, trace),
        _why_another_task(model, scores.shape[1], sources, squashed and not adds_up_to_one),
        ends_in_normalisation=bool(layers) and layers[-1] in NORMALISATIONS,
    )


def _why_features(
    model: Model, scores: Tensor, sources: Sequence[nn.Module], trace: Trace
) -> str | None:
    if model.classes is not None and len(model.classes) == scores.shape[1]:
        return None
    if isinstance(model.output, str) and EMBEDDING_NAMES.search(model.output):
        return f"returns {model.output}, an embedding, and has no classifier layer"
    if any(_is_image_text_tower(module, scores.shape[1]) for module in sources):
        return "is the image tower of a CLIP model, with embeddings and no classifier layer"
    if any(map(_lacks_classifier, sources)) and not is_among(scores, trace.linear_outputs):
        return "is a backbone with no classifier layer"
    return None


def _why_another_task(
    model: Model, outputs: int, sources: Sequence[nn.Module], ends_in_sigmoid: bool
) -> str | None:
    if "regression" in _problem_types(model, sources):
        return (
            "is a regression model, as its config says (problem_type), so it has no class to get "
            "right. Choose a classifier."
        )
    return (
        sigmoid_refusal(outputs)
        if outputs > 1 and ends_in_sigmoid and not model.is_multilabel
        else None
    )


def _problem_types(model: Model, sources: Sequence[nn.Module]) -> list[str | None]:
    configs = (getattr(module, "config", None) for module in (model.network, *sources))
    return [getattr(config, "problem_type", None) for config in configs]


def sigmoid_refusal(outputs: int) -> str:
    return (
        f"ends in a sigmoid over {outputs:,} outputs, as a multi-label model does. If it is one, "
        f"{STATE_THE_TASK}. If each image has exactly one class, return the logits from before the "
        "sigmoid."
    )


def _lacks_classifier(module: nn.Module) -> bool:
    """Asks timm, or else looks for a last layer that was replaced, as with `nn.Identity`."""
    try:
        classifier: Any = module.get_classifier()  # type: ignore[operator]
    except AttributeError, TypeError, LookupError:
        name, last = [("", module), *module.named_children()][-1]
        emptied = name in HEAD_NAMES and _passes_through(last)
        return emptied or (getattr(module, "num_classes", None) == 0 and name not in HEAD_NAMES)
    return all(map(_passes_through, classifier if isinstance(classifier, tuple) else [classifier]))


def _passes_through(layer: Any) -> bool:
    kind = getattr(layer, "original_name", type(layer).__name__)  # The first is TorchScript's.
    if kind == "Sequential":
        return all(map(_passes_through, layer.children()))
    return kind in ("Identity", "Dropout", "Flatten")


def _is_image_text_tower(module: nn.Module, width: int) -> bool:
    config = getattr(module, "pretrained_cfg", None)
    if not isinstance(config, dict) or config.get("label_names"):
        return False
    name = f"{config.get('architecture')}.{config.get('tag')}"
    return bool(re.search(r"clip|_pe_", name)) and (
        config.get("num_classes") == width and width in EMBEDDING_WIDTHS
    )


def _script_ends_in_sigmoid(sources: Sequence[nn.Module], scores: Tensor) -> bool:
    """Reads the graph of a TorchScript module, whose calls a trace cannot see."""
    if not ((scores >= 0) & (scores <= 1)).all():
        return False
    # A graph's nodes are valid only while the graph itself is held.
    graphs = [each.inlined_graph for each in sources if isinstance(each, torch.jit.ScriptModule)]
    return any(
        kind.startswith("aten::sigmoid")
        for graph in graphs
        for kind in _last_operations(next(graph.outputs()).node())
    )


def _last_operations(node: Any) -> Iterator[str]:
    if node.kind() in ("prim::TupleConstruct", "prim::ListConstruct", "prim::DictConstruct"):
        for member in node.inputs():
            yield from _last_operations(member.node())
    elif node.kind() in ("aten::flatten", "aten::view", "aten::reshape", "aten::squeeze"):
        yield from _last_operations(next(node.inputs()).node())
    else:
        yield node.kind()
