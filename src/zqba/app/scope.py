"""Which images are attacked, once `from_class`, `toward` and `limit` have been applied."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from zqba.app.inputs import as_list, config_of, criterion_of, list_images, runtime_of
from zqba.app.options import AttackOptions
from zqba.attacks.config import AttackConfig
from zqba.core.errors import InputError
from zqba.core.images import Label
from zqba.core.label_sets import members_of, single_labels
from zqba.data import Images, open_images
from zqba.training.surrogates import Ensemble


class Scope(NamedTuple):
    """The images that a job uses for each purpose, and the classes that the user chose.

    Attributes:
        whole_set: What surrogates are fitted to, so that a shorter test is not a weaker one.
        for_setup: What targets are matched to and checked on. It keeps the classes that are not
            attacked, since only several classes can show a wrong order of outputs.
        attacked: What is attacked and counted.
    """

    whole_set: Images
    for_setup: Images
    attacked: Images
    from_classes: Sequence[Label] = ()
    toward: Label | None = None

    def ensemble(self, options: AttackOptions) -> Ensemble:
        chosen = [*self.from_classes, *filter(None, [self.toward])]
        named, runtime = as_list(options.surrogate), runtime_of(options)
        return Ensemble(
            named, self.whole_set, runtime, options.seed, chosen, progress=options.progress
        )

    def record(self) -> dict[str, Any]:
        toward = None if self.toward is None else str(self.toward)
        return {"from_classes": sorted(set(map(str, self.from_classes))), "toward": toward}


def resolve[Options: AttackOptions](options: Options) -> tuple[Scope, AttackConfig, Options]:
    """Lists the images, and finds the chosen classes among their labels.

    Returns:
        The scope, the attacks' settings, and the options as a Ray worker gets them: with the
        chosen classes as labels, and without the images.
    """
    config = config_of(options)  # First, so that a mistyped bank does not wait for a long listing.
    scope = _scope_of(options)
    chosen: Any = {"from_class": scope.from_classes, "toward": scope.toward}
    for_worker = replace(options, images=None, labels=None, **chosen)
    return scope, replace(config, criterion=criterion_of(for_worker)), for_worker


def _scope_of(options: AttackOptions) -> Scope:
    whole_set, limited = list_images(options)
    if not (given := _class_values(options.from_class)) and options.toward is None:
        return Scope(whole_set, limited, limited)
    classes = single_labels(labels := whole_set.classes())
    sources = [label for value in given for label in _spellings(value, classes, "--from")]
    goals = []
    if options.toward is not None:
        if len(values := _class_values(options.toward)) != 1:
            raise InputError(f"--toward takes one class, not {options.toward!r}.")
        goals = _spellings(values[0], classes, "--toward")
        if set(goals) & set(sources):
            raise InputError(
                f"--from and --toward both name {goals[0]}. Give them different classes."
            )
    chosen = {
        label
        for label in labels
        if (own := set(members_of(label))).isdisjoint(goals) and (not sources or own & set(sources))
    }
    if not chosen:
        raise InputError(f"Every image is in {goals[0]} already. Add images of another class.")
    # An entry that is known to be unreadable has no label. It may be one of these, so it stays.
    entries = [entry for entry in whole_set.entries if entry.label in chosen or not entry.label]
    attacked = open_images(replace(whole_set, entries=entries), limit=options.limit)
    return Scope(whole_set, whole_set, attacked, sources, goals[0] if goals else None)


def _class_values(given: Any) -> list[Any]:
    """Lists the classes in one value, or in any collection, array or tensor of them."""
    given = given.tolist() if hasattr(given, "tolist") else given
    is_collection = isinstance(given, Iterable) and not isinstance(given, str)
    return list(given) if is_collection else as_list(given)


def _spellings(given: Any, classes: Sequence[Label], option: str) -> list[Label]:
    """Returns the labels of the class that is named: one, unless the data has several spellings.

    An exact name comes first, then a number, and then a name in another case or with other dashes.
    """
    if not classes:
        raise InputError(
            f"{option} needs labels. Put the images in class folders, or give --labels."
        )
    text = str(int(given) if isinstance(given, bool) else given)
    found = [label for label in classes if label.name == text]
    if not found and re.fullmatch(r"-?\d+", text):
        found = [label for label in classes if label.index == int(text)]
    elif not found:
        found = [label for label in classes if label.same_class(Label(text))]
    if not found:
        raise InputError(
            f"{option} must be a class of the images, and none of them is in {given!r}. Add some, "
            f"or choose from {textwrap.shorten(', '.join(map(str, classes)), 300)}."
        )
    if len(numbers := sorted({label.index for label in found if label.index is not None})) > 1:
        raise InputError(
            f"{given!r} fits the classes {' and '.join(map(str, numbers))}. Give its number."
        )
    if numbers:  # The data's own numbering says which classes are distinct.
        return found
    return [label for label in classes if label.same_class(found[0])]
