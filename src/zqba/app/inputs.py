"""From the options that a user gave to images, targets and the configuration of attacks."""

import pkgutil
from dataclasses import replace
from typing import Any

from zqba.app.options import (
    AttackOptions,
    BudgetOptions,
    CheckOptions,
    ImageOptions,
    LimitOptions,
    declared,
)
from zqba.attacks.banks.bank import Bank
from zqba.attacks.banks.storage import load_bank
from zqba.attacks.config import AttackConfig
from zqba.budget import Budget
from zqba.core import defaults
from zqba.core.criterion import Criterion, Misclassification
from zqba.core.errors import InputError, require_choice
from zqba.core.images import Label
from zqba.data import Images, first_picture, open_images
from zqba.evaluation.harness import Targets
from zqba.models.defences import Defence, defence_named
from zqba.models.outputs.label_matching import match_task
from zqba.models.runtime import Runtime, choose_device
from zqba.models.sources.server import require_one_token_holder
from zqba.models.target import Target


def as_list(value: Any) -> list[Any]:
    """Returns the values of an option that takes none, one or several."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def list_images(options: ImageOptions) -> tuple[Images, Images]:
    """Returns all the images, and those that `limit` leaves to work on."""
    whole_set = open_images(
        options.images,
        options.labels,
        use_labels=options.use_labels,
        data=options.data,
        bits=options.bits,
    )
    return whole_set, open_images(whole_set, limit=options.limit)


def runtime_of(options: Any) -> Runtime:
    choose_device(options.device)  # A wrong name is refused at once, even where no model runs.
    return Runtime(options.device, options.batch_size, getattr(options, "precision", "auto"))


def budget_of(options: LimitOptions) -> Budget:
    require_choice("--budget", options.budget, defaults.BudgetName)
    if options.budget == "invisible" and options.min_jod is None:
        options = replace(options, min_jod=defaults.INVISIBLE_JOD)
    return Budget(tuple(_build_declared(options, "limit", "zqba.budget")))


def defences_of(options: BudgetOptions) -> list[Defence]:
    return list(dict.fromkeys(map(defence_named, as_list(options.defence))))


def config_of(options: AttackOptions) -> AttackConfig:
    """Returns what the attacks may use, apart from the surrogates, which are slow to fit."""
    bank, steps, criterion = options.bank, options.steps, criterion_of(options)
    return AttackConfig(
        budget=budget_of(options),
        criterion=criterion,
        defences=defences_of(options),
        seed=options.seed,
        weight=options.weight,
        select=options.select,
        steps=defaults.REFINING_STEPS * criterion.effort if steps is None else steps,
        queries=getattr(options, "queries", None),
        bank=bank if bank is None or isinstance(bank, Bank) else load_bank(bank),
    )


def criterion_of(options: AttackOptions) -> Criterion:
    """Knows the classes of `from_class` only once `resolve` has found them among the labels."""
    sources = tuple(label for label in as_list(options.from_class) if isinstance(label, Label))
    chosen = _build_declared(options, "criterion", "zqba.core")
    return next(iter(chosen), Misclassification(sources))


def load_targets(options: CheckOptions, images: Images) -> Targets:
    """Loads each target, and finds the output that each label stands for."""
    if not (models := as_list(options.target)):
        raise InputError("There is nothing to measure. Give at least one target.")
    labels, sample = images.classes(), first_picture(images).raster
    require_one_token_holder(models)
    runtime = runtime_of(options)
    # The paper's experiments give a target that is already prepared, and use it many times.
    targets = (m if isinstance(m, Target) else Target(m, sample, runtime, labels) for m in models)
    return {t: match_task(labels, t.model, t.outputs, images.positional_classes) for t in targets}


def _build_declared(options: LimitOptions, role: str, package: str) -> list[Any]:
    """Builds an object from each option whose declaration names a class for this role."""
    built = []
    for name, option in declared(options).items():
        value, default = getattr(options, name), getattr(type(options), name, None)
        if (path := getattr(option, role)) and not (value is None and default is None):
            built.append(pkgutil.resolve_name(f"{package}.{path}")(value))
    return built
