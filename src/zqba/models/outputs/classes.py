"""Matching the data's labels to a model's outputs."""

import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from difflib import SequenceMatcher
from functools import cache
from itertools import product

from zqba.core.errors import InputError, SetupWarning
from zqba.core.images import Label, plain_name
from zqba.core.label_sets import LabelSet, single_labels
from zqba.models.model import Model

OutputsByLabel = Mapping[Label | None, int]

IMAGENET_OUTPUTS = 1000
WORDNET_ID = re.compile(r"n\d{8}")


class LabelError(InputError):
    """The data's labels, or a list of class names, do not fit the model's outputs."""


@cache
def imagenet_classes(subset: str = "imagenet-1k") -> tuple[str, ...]:
    from timm.data.imagenet_info import ImageNetInfo

    info = ImageNetInfo(subset)
    return tuple(
        f"{info.label_name_to_description(wordnet_id, detailed=False)}, {wordnet_id}"
        for wordnet_id in info.label_names()
    )


class ClassIndex:
    """Looks up a model's outputs by any of the synonyms in their names."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._outputs_by_term: dict[str, set[int]] = defaultdict(set)
        for output, name in enumerate(classes):
            for term in _terms(name):
                self._outputs_by_term[term].add(output)

    def candidates(self, name: str) -> set[int]:
        """Returns the outputs that have every synonym in `name`."""
        return set.intersection(*(self._outputs_by_term[term] for term in _terms(name)))

    def outputs_named(self, name: str) -> list[int]:
        """Returns the candidates, or only those that have no other synonym, if there are any."""
        found = sorted(self.candidates(name))
        return [i for i in found if _terms(self._classes[i]) == _terms(name)] or found

    def listed(self, outputs: Sequence[int]) -> str:
        return " or ".join(f"{output} ({self._classes[output]})" for output in outputs)


def label_widths(labels: Collection[Label]) -> set[int]:
    """Returns how many columns multi-label data has, if it has one for each label."""
    return {label.width for label in labels if isinstance(label, LabelSet) and label.width}


def outputs_needed(labels: Collection[Label], model: Model) -> int:
    """Returns the fewest outputs that a model could have for these labels, or 0 without labels."""
    if widths := label_widths(labels):
        return max(widths)
    labels = single_labels(labels)
    numbers = [label.index for label in labels if label.index is not None]
    if numbers and len(numbers) == len(labels):
        return max(numbers) + model.offset + 1
    return len(labels) + max(model.offset, 0) if labels else 0


def match_labels(
    labels: Collection[Label], model: Model, outputs: int, positional_classes: int | None = None
) -> OutputsByLabel:
    """Returns the output that each label stands for, and refuses an unknown or ambiguous label.

    `positional_classes` is how many classes the data has, if it numbered them by their order.
    """
    numbered = all(label.index is not None for label in labels)
    by_wordnet_id = all(WORDNET_ID.match(str(label)) for label in labels)
    needed = bool(labels) and (by_wordnet_id or not numbered or _named_as_imagenet(labels, outputs))
    classes = output_names(model, outputs, needed=needed)
    if model.output_subset and (as_before := _numbered_as_all_outputs(labels, model.output_subset)):
        return as_before

    def by_order(label: Label) -> int:
        if positional_classes and positional_classes + model.offset < outputs:
            raise LabelError(
                f"The data numbers its {positional_classes} classes in their order, and "
                f"{model.name} has {outputs} outputs, so a class that the data lacks would shift "
                "the rest. Give the model's classes the data's names with ,classes=FILE, or if "
                "output 0 is a background class, add ,offset=1."
            )
        return _by_number(label, model, outputs)

    if classes is None:
        return {label: by_order(label) for label in labels}

    index = ClassIndex(classes)
    candidates = {label: index.candidates(str(label)) for label in labels}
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
        found = index.outputs_named(str(label))
        if len(found) == 1 and (label.name is not None or numbers_are_names):
            return found[0]
        # `ImageFolder` numbers the folder "10" as 2, and a model trained on it does the same.
        if label.name is None or (label.name.isdecimal() and label.index is not None and not found):
            return by_order(label)
        if same_numbering:
            output = _by_number(label, model, outputs)
            if output in found:
                return output
            # The number alone would also pass a class that the model does not have.
            if _spelled_alike(label.name, classes[output]):
                message = f"{label.name!r} is matched by its number to {classes[output]!r}."
                warnings.warn(message, SetupWarning, stacklevel=1)
                return output
            if not found:
                raise LabelError(
                    f"{model.name} has no class named {label.name!r}, and the one with its number "
                    f"is {index.listed([output])}. If they are the same class, give one the "
                    "other's name, in the data or with classes=. If not, leave its images out."
                )
        if found:
            raise LabelError(
                f"{model.name} has more than one class named {label.name!r}: "
                f"{index.listed(found)}. Name the folder by the number or WordNet id of the one "
                "you mean."
            )
        raise LabelError(
            f"{model.name} has no class named {label.name!r}. Map it by naming the folder after "
            f"one of the model's classes (such as {short_name(classes[0])!r}) or its "
            "number, or pass --no-labels to measure agreement."
        )

    return {label: output_for(label) for label in labels}


def output_names(model: Model, outputs: int, *, needed: bool = False) -> Sequence[str] | None:
    """Returns a name for each output. ImageNet's stand in where names are `needed` and they fit."""
    classes, background = model.classes, max(model.offset, 0)
    if classes is None and needed and outputs - background == IMAGENET_OUTPUTS:
        classes = imagenet_classes()
    if classes is None:
        return None
    if (len(classes), outputs - background) == (1, 2):
        raise LabelError(
            f"{model.name} is binary, even with a single output, and has one class name. Give two "
            f"with ,classes=: first that of a no, and then {classes[0]!r}."
        )
    if len(classes) not in (outputs, outputs - background):
        raise LabelError(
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
    """Recognises a part of ImageNet, such as Imagenette, which numbers its own classes from 0."""
    if outputs < IMAGENET_OUTPUTS or not all(label.name for label in labels):
        return False
    known = set().union(*map(_terms, imagenet_classes()))
    return all(_terms(str(label)) <= known for label in labels)


def _numbered_as_all_outputs(labels: Collection[Label], subset: Sequence[int]) -> OutputsByLabel:
    """Matches bare numbers that count all of a model's outputs, where only `subset` are scored."""
    numbers = {
        label: label.index for label in labels if label.name is None and label.index in subset
    }
    if len(numbers) < len(labels) or all(
        number in range(len(subset)) for number in numbers.values()
    ):
        return {}
    return {label: subset.index(number) for label, number in numbers.items()}


def _spelled_alike(first: str, second: str) -> bool:
    """Returns whether one name respells the other or only adds to it, as "crane2" does."""
    for terms in product(_terms(first), _terms(second)):
        fewer, more = sorted((re.findall(r"[^\W\d]+", term) for term in terms), key=len)
        same_letters = SequenceMatcher(None, "".join(fewer), "".join(more)).ratio() >= 0.8
        # A number that both have is what tells the two apart, as in "class 7" and "class 8".
        both_numbered = all(re.search(r"\d", term) for term in terms)
        if fewer and not both_numbered and (set(fewer) <= set(more) or same_letters):
            return True
    return False


def _by_number(label: Label, model: Model, outputs: int) -> int:
    if label.index is None:
        hint = " If output 0 is a background class, add ,offset=1."
        raise LabelError(
            f"{model.name} has no class names to match {label.name!r} to. Map it by adding "
            ",classes=FILE to the model's name or by naming the folders by class number, or pass "
            f"--no-labels to measure agreement.{hint if outputs == IMAGENET_OUTPUTS + 1 else ''}"
        )
    if not 0 <= (output := label.index + model.offset) < outputs:
        one_output = " A single output counts as two classes: regression cannot be measured."
        raise LabelError(
            f"Label {label.index} would be output {output}, and those of {model.name} are 0 to "
            f"{outputs - 1}. If the labels start at 1, add ,offset=-1 to the model's name."
            f"{one_output if outputs == 2 else ''}"
        )
    return output


def _terms(name: str) -> set[str]:
    """Splits a name into its synonyms. In "n01440764-tench", the id counts as one."""
    plain = str(int(name)) if name.isdecimal() else plain_name(name)
    if leading_id := WORDNET_ID.match(plain):
        plain = f"{leading_id[0]},{plain[leading_id.end() :]}"
    return {term.strip() for term in plain.split(",") if term.strip()} or {plain}


def short_name(name: str) -> str:
    """Returns a class name without the synonyms that follow commas."""
    return name.partition(",")[0]
