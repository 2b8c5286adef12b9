"""Signs that a network's outputs are not one score for each of several exclusive classes."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from zqba.models.model import Model
from zqba.models.observation import Observation

EMBEDDING_NAMES = re.compile(r"(embeds|embeddings?|features|poole[dr]_output|hidden_state)$")
HEAD_NAMES = ("fc", "classifier", "head", "heads", "last_linear")
# The widths at which timm's towers of image-text models end in a projection, not in classes.
EMBEDDING_WIDTHS = (512, 640, 768, 1024, 1280)


def why_features(model: Model, scores: Tensor, seen: Observation) -> str | None:
    """Why the scores for one image must be features, as words to follow the model's name."""
    if model.classes is not None and len(model.classes) == scores.shape[1]:
        return None
    if isinstance(model.output, str) and EMBEDDING_NAMES.search(model.output):
        return f"returns {model.output}, an embedding, and has no classifier layer"
    sources = seen.modules_that_returned(scores)
    if any(_is_image_text_tower(module, scores.shape[1]) for module in sources):
        return "is the image tower of a CLIP model, with embeddings and no classifier layer"
    if any(map(_lacks_classifier, sources)) and not seen.comes_from_a_linear_layer(scores):
        return "is a backbone with no classifier layer"
    return None


def why_another_task(
    model: Model, scores: Tensor, seen: Observation, *, adds_up_to_one: bool
) -> str | None:
    """Why the highest score is not the model's answer, and what to do, to follow its name."""
    sources, several = seen.modules_that_returned(scores), scores.shape[1] > 1
    configs = (getattr(module, "config", None) for module in (model.network, *sources))
    problems = [getattr(config, "problem_type", None) for config in configs]
    if "regression" in problems:
        return (
            "is a regression model, as its config says (problem_type), so it has no class to get "
            "right. Choose a classifier."
        )
    if several and "multi_label_classification" in problems:
        return (
            "is a multi-label model, as its config says (problem_type), and zqba measures one "
            "class an image. If it does have exactly one, correct problem_type in its config."
        )
    squashed = seen.comes_from_a_sigmoid(scores) or _script_ends_in_sigmoid(sources, scores)
    if several and squashed and not adds_up_to_one:
        return sigmoid_refusal(scores.shape[1])
    return None


def sigmoid_refusal(outputs: int) -> str:
    return (
        f"ends in a sigmoid over {outputs:,} outputs, as a multi-label model does, and zqba "
        "measures one class an image. If it does have exactly one, return the logits from before "
        "the sigmoid."
    )


def _lacks_classifier(module: nn.Module) -> bool:
    """timm says so. In other networks, people put `nn.Identity` in the place of the last layer."""
    try:
        classifier: Any = module.get_classifier()  # type: ignore[operator]
    except (AttributeError, TypeError, LookupError):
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
    """TorchScript hides its calls, but shows its graph."""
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
