"""A whole hardening: attack some images, train a copy of the model, and test both."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from zqba.core import seeds
from zqba.core.errors import InputError
from zqba.core.images import LARGEST_THUMBNAIL
from zqba.data import Images, usual_side
from zqba.evaluation.hardening.changes import collect_changes
from zqba.evaluation.hardening.seen_surrogates import seen_record, was_seen
from zqba.evaluation.hardening.table import before_and_after, caveats
from zqba.evaluation.hardening.task import HardeningTask, Surrogates
from zqba.models.hardening import Hardening
from zqba.models.identity import share_weights
from zqba.models.model import Model
from zqba.models.networks.spec import NetworkSpec
from zqba.models.preprocessing import IMAGENET
from zqba.models.sources import ModelLike
from zqba.training.adversarial_images import AdversarialImages
from zqba.training.surrogates.backbones import HARDENING_BACKBONES, load_backbone
from zqba.training.trainees import copy_to_harden, new_network, new_trainee, require_trainable

TRAINING_STEPS = 3  # Of `refined`, on each surrogate.


def harden_model(task: HardeningTask, models: Sequence[ModelLike]) -> Model:
    """Hardens against these models or, without any, against zqba's own."""
    original, examples = task.original.model, task.examples
    earlier = original.hardening or Hardening()  # A second hardening adds to what was seen.
    held_out = _held_out(task, earlier)
    seen, itself = task.fitted(models or _own_backbones(task.images)), task.as_surrogate(original)
    records = [*earlier.surrogates, *map(seen_record, [*seen, *itself])]
    unseen = _apart_from(task.fitted([]), seen, records)

    attacks = [task.refined(each, TRAINING_STEPS) for each in (seen, itself)]
    changes = collect_changes(task, [*attacks, *task.adversaries("learned")])
    attacked = AdversarialImages(changes, task.effort.step_levels)
    hardened, rival = _hardened_copy(task, attacked), _hardened_rival(task, attacked)

    hardening = Hardening(
        records,
        earlier.digests.union(examples.digests[row] for row in examples.training),
        before_and_after(task, hardened, held_out, unseen, rival),
        len(held_out),
        task.config.budget.record(),
        list(caveats(task, held_out, unseen, rival)),
    )
    return replace(hardened, hardening=hardening)


def _held_out(task: HardeningTask, earlier: Hardening) -> Images:
    examples = task.examples
    rows = [row for row in examples.validation if examples.digests[row] not in earlier.digests]
    if not rows:
        raise InputError(
            f"{task.original.name} was hardened on all the images that would test it. Add new "
            "ones, or harden its original."
        )
    return task.images_at(np.array(rows)).sample(task.effort.tested_images)


def _own_backbones(images: Images) -> list[ModelLike]:
    is_small = usual_side(images) <= LARGEST_THUMBNAIL
    return [load_backbone(each, for_thumbnails=is_small) for each in HARDENING_BACKBONES]


def _apart_from(
    surrogates: Surrogates, seen: Surrogates, records: Sequence[Mapping[str, Any]]
) -> Surrogates:
    """Leaves out any that is among the `records`, or began as one of the `seen` networks."""
    unseen = {
        surrogate: objective
        for surrogate, objective in surrogates.items()
        if not was_seen(surrogate, records)
        and not any(share_weights(surrogate.weights, other.weights) for other in seen)
    }
    if not unseen:
        raise InputError(
            "These surrogates include all of `evaluate`'s own, so none is left to test the result "
            "fairly. Leave at least one of them out."
        )
    return unseen


def _hardened_copy(task: HardeningTask, attacked: AdversarialImages) -> Model:
    """Returns a model that differs from the original only in its weights."""
    trainee = copy_to_harden(task.original, task.input_size)
    task.train(trainee, task.examples.training, attacked, task.epochs, "Hardening")
    network = copy.deepcopy(require_trainable(task.original.model))
    network.load_state_dict(trainee.network.state_dict())
    return replace(task.original.model, network=network, source_digest=None)


def _hardened_rival(task: HardeningTask, attacked: AdversarialImages) -> Surrogates:
    """Trains another network on the same images and changes, as an attacker could."""
    original, most, seed = task.original, task.effort.rival_images, task.config.seed
    spec = NetworkSpec.for_images(task.effort.rival, original.outputs, min(task.input_size))
    framing = replace(original.model.preprocessing, mean=IMAGENET.mean, std=IMAGENET.std)
    rival = Model(new_network(spec, seed), framing, name="the rival", task=original.model.task)
    trainee = new_trainee(spec, rival, task.input_size, original.device)
    trainee = replace(trainee, recipe=trainee.recipe._replace(validates=False))
    rows = seeds.generator(seed, "rival").permutation(task.examples.training)[:most]
    epochs = min(math.ceil(most / len(rows)), task.epochs)
    task.train(trainee, rows, attacked, epochs, "Hardening a rival")
    return task.as_surrogate(rival)
