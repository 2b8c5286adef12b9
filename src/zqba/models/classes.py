"""Matching the data's labels to a model's outputs."""

import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache

from zqba.errors import InputError, SetupWarning
from zqba.images import Label, plain_name
from zqba.models.model import Model

OutputsByLabel = Mapping[Label | None, int]

IMAGENET_OUTPUTS = 1000
WORDNET_ID = re.compile(r"n\d{8}")


@cache
def imagenet_classes(subset: str = "imagenet-1k") -> tuple[str, ...]:
    from timm.data.imagenet_info import ImageNetInfo

    info = ImageNetInfo(subset)
    return tuple(
        f"{info.label_name_to_description(wordnet_id, detailed=False)}, {wordnet_id}"
        for wordnet_id in info.label_names()
    )


def match_labels(labels: Collection[Label], model: Model, outputs: int) -> OutputsByLabel:
    """The output that each label stands for. A label that is unknown or ambiguous is an error."""
    numbered = all(label.index is not None for label in labels)
    by_wordnet_id = all(WORDNET_ID.match(str(label)) for label in labels)
    needed = bool(labels) and (by_wordnet_id or not numbered or _named_as_imagenet(labels, outputs))
    classes = output_names(model, outputs, needed=needed)
    if classes is None:
        return {label: _by_number(label, model, outputs) for label in labels}

    outputs_by_term = defaultdict(set)
    for output, name in enumerate(classes):
        for term in _terms(name):
            outputs_by_term[term].add(output)
    candidates = {
        label: set.intersection(*(outputs_by_term[term] for term in _terms(str(label))))
        for label in labels
    }
    # Data numbered as the model is may still spell a few names its own way, such as "crane2".
    named = [label for label in labels if label.name is not None]
    agreeing = sum(
        label.index is not None and label.index + model.offset in candidates[label]
        for label in named
    )
    same_numbering = numbered and agreeing >= 0.95 * len(named)

    # Bare numbers are indices, unless the model has a class named after every one of them.
    numbers_are_names = all(candidates[label] for label in labels if label.name is None)

    def output_for(label: Label) -> int:
        found = sorted(candidates[label])
        found = [i for i in found if _terms(classes[i]) == _terms(str(label))] or found
        if len(found) == 1 and (label.name is not None or numbers_are_names):
            return found[0]
        if same_numbering or label.name is None:
            output = _by_number(label, model, outputs)
            if label.name is not None and output not in found:
                message = f"{label.name!r} is matched by its number to {classes[output]!r}."
                warnings.warn(message, SetupWarning, stacklevel=1)
            return output
        if found:
            choices = " or ".join(f"{output} ({classes[output]})" for output in found)
            raise InputError(
                f"{model.name} has more than one class named {label.name!r}: {choices}. "
                "Name the folder by the number or WordNet id of the one you mean."
            )
        raise InputError(
            f"{model.name} has no class named {label.name!r}. Map it by naming the folder after "
            f"one of the model's classes (such as {classes[0].partition(',')[0]!r}) or its "
            "number, or pass --no-labels to measure agreement."
        )

    return {label: output_for(label) for label in labels}


def output_names(model: Model, outputs: int, *, needed: bool = False) -> Sequence[str] | None:
    """A name for each output. ImageNet's stand in where names are `needed` and they fit."""
    classes, background = model.classes, max(model.offset, 0)
    if classes is None and needed and outputs - background == IMAGENET_OUTPUTS:
        classes = imagenet_classes()
    if classes is None:
        return None
    if len(classes) not in (outputs, outputs - background):
        raise InputError(
            f"{model.name} has {outputs} outputs but {len(classes)} class names. List them all, "
            "or if the first output is a background class, add ,offset=1 to the model's name."
        )
    if len(classes) == IMAGENET_OUTPUTS:
        # ImageNet's names, as models record them, lack the WordNet ids that folders go by.
        pairs = list(zip(classes, imagenet_classes(), strict=True))
        if sum(bool(_terms(own) & _terms(usual)) for own, usual in pairs) >= 0.8 * len(pairs):
            classes = [own if own == usual else f"{own}, {usual}" for own, usual in pairs]
    return [*["(background)"] * (outputs - len(classes)), *classes]


def _named_as_imagenet(labels: Collection[Label], outputs: int) -> bool:
    """A part of ImageNet, such as Imagenette, numbers its own classes from 0."""
    if outputs < IMAGENET_OUTPUTS or not all(label.name for label in labels):
        return False
    known = set().union(*map(_terms, imagenet_classes()))
    return all(_terms(str(label)) <= known for label in labels)


def _by_number(label: Label, model: Model, outputs: int) -> int:
    if label.index is None:
        background = " If output 0 is a background class, add ,offset=1."
        raise InputError(
            f"{model.name} has no class names to match {label.name!r} to. Map it by adding "
            ",classes=FILE to the model's name or by naming the folders by class number, or pass "
            f"--no-labels to measure agreement.{background * (outputs == IMAGENET_OUTPUTS + 1)}"
        )
    if not 0 <= (output := label.index + model.offset) < outputs:
        raise InputError(
            f"Label {label.index} would be output {output}, and those of {model.name} are 0 to "
            f"{outputs - 1}. If the labels start at 1, add ,offset=-1 to the model's name."
        )
    return output


def _terms(name: str) -> set[str]:
    """A name's synonyms. In a name such as "n01440764-tench", the id counts as one."""
    plain = str(int(name)) if name.isdecimal() else plain_name(name)
    if leading_id := WORDNET_ID.match(plain):
        plain = f"{leading_id[0]},{plain[leading_id.end() :]}"
    return {term.strip() for term in plain.split(",") if term.strip()} or {plain}


def short_name(name: str) -> str:
    """Without the synonyms that follow commas."""
    return name.partition(",")[0]
