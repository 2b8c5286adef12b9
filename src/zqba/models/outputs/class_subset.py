"""Scoring a model on some of its classes, as is usual for ImageNet-A, ImageNet-R and Imagenette."""

from dataclasses import replace

from zqba.core.errors import InputError
from zqba.models.model import Model
from zqba.models.outputs.classes import ClassIndex, output_names, short_name
from zqba.models.sources.metadata import class_names


def with_output_subset(model: Model, outputs: int) -> Model:
    """Finds the outputs that `classes` names, if it has fewer names than there are outputs."""
    background = max(model.offset, 0)
    if model.output_subset or model.classes is None or len(model.classes) >= outputs - background:
        return model
    # A live network from timm or transformers carries its own names.
    id2label = getattr(getattr(model.network, "config", None), "id2label", None)
    config = getattr(model.network, "pretrained_cfg", None)
    recorded = model.own_classes or class_names(
        config if isinstance(config, dict) else {"id2label": id2label}
    )
    fits = recorded is not None and len(recorded) in (outputs, outputs - background)
    names = output_names(replace(model, classes=recorded if fits else None), outputs, needed=True)
    if names is None or len(model.classes) < 2:
        return model  # Matching the labels then explains the difference in number.

    index, subset = ClassIndex(names), list[int]()
    counts = f"{model.name} has {outputs} outputs but {len(model.classes)} class names"
    for name in model.classes:
        if not (found := index.outputs_named(name)):
            raise InputError(
                f"{counts}, and {name!r} is not one of its own classes. List a name for every "
                f"output, or only some of its own, such as {short_name(names[-1])!r}."
            )
        if len(found) > 1:
            raise InputError(
                f"{counts}, and {name!r} fits more than one of its own: {index.listed(found)}. "
                "Use a name or WordNet id that only one of them has."
            )
        if found[0] in subset:
            raise InputError(f"{counts}, and two of them are {index.listed(found)}. Remove one.")
        subset += found
    # A background class has been left out with the rest, so labels no longer skip it.
    classes, offset = [names[output] for output in subset], min(model.offset, 0)
    return replace(model, classes=classes, output_subset=tuple(subset), offset=offset)
