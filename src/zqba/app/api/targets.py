"""Loading the targets, and making sure that they and the images fit together."""

import warnings
from collections.abc import Iterable, Sequence

from zqba.app.api.arming import one_or_more
from zqba.core.errors import InputError, SetupWarning
from zqba.data import Images, first_picture
from zqba.evaluation.checks import examine
from zqba.evaluation.checks.sample import Sample
from zqba.evaluation.plan import Targets
from zqba.models.defences import Defence
from zqba.models.outputs.classes import match_labels
from zqba.models.runtime import Runtime
from zqba.models.sources import ModelLike, load_models
from zqba.models.target import Defended, Target


def ready_targets(
    models: ModelLike | Sequence[ModelLike], images: Images, runtime: Runtime
) -> Targets:
    if not (listed := one_or_more(models)):
        raise InputError("There is nothing to measure. Give at least one target.")
    labels, sample = images.classes(), first_picture(images).raster
    targets = [model for model in listed if isinstance(model, Target)] or [
        Target(model, sample, runtime, labels) for model in load_models(listed)
    ]
    return {t: match_labels(labels, t.model, t.outputs, images.numbered_classes) for t in targets}


def require_sound(targets: Targets, images: Images) -> None:
    for target, outputs in targets.items():
        found = examine(Sample(target, images, outputs))
        if found.problems:
            raise InputError(f"{found.problems[0]} Pass --no-checks to go on anyway.")
        for message in found.warnings:
            warnings.warn(message, SetupWarning, stacklevel=4)


def require_local(targets: Iterable[Target], advice: str) -> None:
    for target in (target for target in targets if target.model.remote):
        raise InputError(
            f"{target.name} is a server, which zqba uses only to score finished images, "
            f"from this machine. {advice}"
        )


def with_defences(bare: Targets, defences: Sequence[Defence]) -> Targets:
    return {
        variant: outputs
        for target, outputs in bare.items()
        for variant in (target, *(Defended(target, defence) for defence in defences))
    }


def describe_target(target: Target, images: Images) -> dict[str, object]:
    """For telling whether a stopped run had the same model.

    Its answers count too, since a server or a plain function may show nothing else.
    """
    answers = Sample(target, images, {}).logits.topk(2).indices.tolist()
    return target.record() | {"classes": target.model.classes, "answers": answers}
