"""Which images are attacked, once `from_class`, `toward` and `limit` have been applied."""

from dataclasses import replace
from typing import NamedTuple

from zqba.app.inputs import as_list, list_images
from zqba.app.options import AttackOptions
from zqba.core.errors import InputError
from zqba.core.images import find_class
from zqba.data import Images, open_images


class Scope(NamedTuple):
    """The images that a job uses, for each purpose.

    Attributes:
        whole_set: What surrogates are fitted to.
        for_setup: What targets are matched to and checked on. It keeps the classes that are not
            attacked, since only several classes can show a wrong order of outputs.
        attacked: What is attacked and counted.
        classes: The names of the classes that were chosen, as a run records them.
    """

    whole_set: Images
    for_setup: Images
    attacked: Images
    classes: dict[str, object]


def scope_of(options: AttackOptions) -> Scope:
    whole_set, limited = list_images(options)
    if not as_list(options.from_class) and options.toward is None:
        return Scope(whole_set, limited, limited, {})
    classes = whole_set.classes()
    sources = [find_class(name, classes, "--from") for name in as_list(options.from_class)]
    chosen = {label for label in classes if not sources or any(map(label.same_class, sources))}
    goal = None if options.toward is None else find_class(options.toward, classes, "--toward")
    if goal is not None:
        if any(map(goal.same_class, sources)):
            raise InputError(f"--from and --toward both name {goal}. Give them different classes.")
        if not (chosen := {label for label in chosen if not label.same_class(goal)}):
            raise InputError(f"Every image is in {goal} already. Add images of another class.")
    # An entry that is known to be unreadable has no label. It may be one of these, so it stays.
    entries = [entry for entry in whole_set.entries if entry.label in chosen or not entry.label]
    attacked = open_images(replace(whole_set, entries=entries), limit=options.limit)
    names = {"from_classes": sorted(set(map(str, sources))), "toward": goal and str(goal)}
    return Scope(whole_set, whole_set, attacked, dict(names))
