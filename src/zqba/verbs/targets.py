"""Loading the targets, and making sure that they and the images fit together."""

import warnings
from collections.abc import Mapping, Sequence

from zqba.datasets import Images, first_picture
from zqba.errors import InputError, SetupWarning
from zqba.evaluation.checks import examine
from zqba.evaluation.sampling import Sample
from zqba.models.classes import OutputsByLabel, match_labels
from zqba.models.running import Running
from zqba.models.sources import ModelLike, load_models
from zqba.models.target import Target
from zqba.verbs.arming import one_or_more


def ready_targets(
    models: ModelLike | Sequence[ModelLike], images: Images, running: Running
) -> dict[Target, OutputsByLabel]:
    if not (listed := one_or_more(models)):
        raise InputError("There is nothing to measure. Give at least one target.")
    labels, sample = images.classes(), first_picture(images).raster
    targets = (Target(model, sample, running) for model in load_models(listed))
    return {target: match_labels(labels, target.model, target.outputs) for target in targets}


def require_sound(targets: Mapping[Target, OutputsByLabel], images: Images) -> None:
    for target, outputs in targets.items():
        found = examine(Sample(target, images, outputs))
        if found.problems:
            raise InputError(f"{found.problems[0]} Pass --no-checks to go on anyway.")
        for message in found.warnings:
            warnings.warn(message, SetupWarning, stacklevel=4)
