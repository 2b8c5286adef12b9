"""A whole hardening: attack some images, train a copy of the model, and test both."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median_low
from typing import Any

import numpy as np

from zqba.attacks.config import AttackConfig
from zqba.core import defaults, seeds
from zqba.core.errors import InputError
from zqba.core.images import LARGEST_THUMBNAIL, Size, resize_raster
from zqba.core.resuming import Journal
from zqba.core.tensors import Raster, Rows
from zqba.data import Images, Stream, first_picture, sample_sizes, usual_side
from zqba.evaluation import planning
from zqba.evaluation.adversary import Adversary
from zqba.evaluation.hardening.changes import collect_changes
from zqba.evaluation.hardening.seen_surrogates import seen_record, was_seen
from zqba.evaluation.hardening.table import Attackers, before_and_after
from zqba.models.hardening import Hardening, HardeningTest
from zqba.models.identity import share_weights
from zqba.models.model import Model
from zqba.models.networks.spec import NetworkSpec
from zqba.models.outputs.classes import OutputsByLabel
from zqba.models.preprocessing import IMAGENET
from zqba.models.runner import Runner
from zqba.models.runtime import Runtime
from zqba.models.sources import ModelLike
from zqba.models.surrogates.fit import doubt_about
from zqba.models.surrogates.objectives import Objective, OwnClasses
from zqba.models.surrogates.surrogate import Surrogate
from zqba.models.target import Target
from zqba.training.adversarial_images import AdversarialImages
from zqba.training.examples import Examples, read_examples
from zqba.training.surrogates import Ensemble
from zqba.training.surrogates.backbones import HARDENING_BACKBONES, load_backbone
from zqba.training.trainees import (
    LARGEST_SMALL_INPUT,
    Trainee,
    copy_to_harden,
    new_network,
    new_trainee,
    require_trainable,
)
from zqba.training.trainer import Trainer, configure

Surrogates = Mapping[Surrogate, Objective]


@dataclass(frozen=True)
class Effort:
    """How a job is scaled to the size of the model's input."""

    attacked_images: int
    step_levels: float
    tested_images: int
    rival: str  # The network that an attacker hardens in the same way.
    rival_images: int  # The most that it is shown, over all its epochs.


FOR_SMALL_INPUTS = Effort(3000, 3.0, 400, "resnet9", 100_000)
FOR_LARGE_INPUTS = Effort(300, 1.5, 150, "timm:resnet18.a1_in1k", 3800)
TRAINING_STEPS = 3  # Of `refined`, on each surrogate.
WITHOUT_MODELS = "learned", "noise", "checkerboard"
LEAST_RIVAL_SHARE = 0.75  # Of the original's clean accuracy.
CAVEATS = (
    "Hardening defends against transfer only: changes that were prepared on other models. Someone "
    "who has the hardened weights, or who can query them, may still succeed.",
    "If the old model was trained on the held-out images, both columns are too high.",
)


@dataclass
class HardeningJob:
    """`outputs` gives the original's output for each label of the `images`."""

    original: Target
    outputs: OutputsByLabel
    images: Images
    config: AttackConfig
    runtime: Runtime
    journal: Journal
    epochs: int
    mirror: bool
    progress: bool

    def __post_init__(self) -> None:
        self._sample = first_picture(self.images).raster
        is_small = min(self._input_size) <= LARGEST_SMALL_INPUT
        self._effort = FOR_SMALL_INPUTS if is_small else FOR_LARGE_INPUTS
        # Hardening a model again adds to what it has seen.
        self._earlier = self.original.model.hardening or Hardening()
        self.stream = Stream(self.images, "Reading", progress=self.progress)

    def run(self, models: Sequence[ModelLike]) -> Model:
        """Hardens against these models or, without any, against zqba's own."""
        trainee, held_out = copy_to_harden(self.original, self._input_size), self._held_out()
        seen, itself = self._fit(models or self._own_backbones()), self._own(self.original.model)
        records = [*self._earlier.surrogates, *map(seen_record, [*seen, *itself])]
        unseen = _apart_from(self._fit([]), [*seen], records)

        attacks = [self._refined(each, TRAINING_STEPS) for each in (seen, itself)]
        changes = self._changes([*attacks, *self._plain("learned")])
        hardened = self._hardened(trainee, changes)
        del trainee
        rival = self._hardened_rival(changes)

        table = self._test(hardened, held_out, unseen, rival)
        examples, budget = self._examples, self.config.budget.record()
        digests = self._earlier.digests.union(examples.digests[row] for row in examples.training)
        caveats = [*CAVEATS, *self._doubts(held_out, unseen, rival)]
        hardening = Hardening(records, digests, table, len(held_out), budget, caveats)
        return replace(hardened, hardening=hardening)

    def _held_out(self) -> Images:
        digests, known = self._examples.digests, self._earlier.digests
        rows = [row for row in self._examples.validation if digests[row] not in known]
        if not rows:
            raise InputError(
                f"{self.original.name} was hardened on all the images that would test it. Add "
                "new ones, or harden its original."
            )
        return self._subset(np.array(rows)).sample(self._effort.tested_images)

    def _hardened(self, trainee: Trainee, changes: AdversarialImages) -> Model:
        """Trains, and returns a model that differs from the original only in its weights."""
        self._train(trainee, self._examples, changes, self.epochs, "Hardening")
        network = copy.deepcopy(require_trainable(self.original.model))
        network.load_state_dict(trainee.network.state_dict())
        return replace(self.original.model, network=network, source_digest=None)

    def _test(
        self, hardened: Model, images: Images, unseen: Surrogates, rival: Surrogates
    ) -> list[HardeningTest]:
        usual = [
            self._refined(unseen, defaults.AUTO_PASSES // len(unseen)),
            *self._plain(*WITHOUT_MODELS),
        ]
        by_rival = [self._refined(rival)]
        by_old, by_new = ([self._refined(self._own(m))] for m in (self.original.model, hardened))
        tests = {
            "Clean": Attackers([], []),
            "Unseen surrogates": Attackers(usual, usual),
            "A surrogate hardened in the same way": Attackers(by_rival, by_rival),
            "The old model as the surrogate": Attackers(by_old, by_old),
            "White box": Attackers(by_old, by_new),
        }
        new = Target(hardened, self._sample, self.runtime)
        return before_and_after(
            self.original, new, self.outputs, tests, images, self.journal, progress=self.progress
        )

    def _doubts(self, images: Images, unseen: Surrogates, rival: Surrogates) -> Iterator[str]:
        """A surrogate that does not know the classes makes any model look safe."""
        if doubt := doubt_about([objective.fit for objective in unseen.values() if objective.fit]):
            yield doubt
        right = np.zeros(2)
        for pictures in Stream(images):
            for column, model in enumerate([self.original, *rival]):
                right[column] += int(
                    model.score(pictures, model.answers(pictures, self.outputs)).correct.sum()
                )
        if right[1] < LEAST_RIVAL_SHARE * right[0]:
            yield (
                f"The hardened surrogate is right on only {right[1] / len(images):.0%} of the "
                "clean images, so its row shows little."
            )

    @cached_property
    def _input_size(self) -> Size:
        """That of the model's input or, if that follows each image's own size, the usual one."""
        preprocessing = self.original.model.preprocessing
        return median_low(map(preprocessing.framed_size, sample_sizes(self.images)))

    def _frame(self, raster: Raster) -> Raster:
        return resize_raster(self.original.model.preprocessing.frame(raster), self._input_size)

    @cached_property
    def _examples(self) -> Examples:
        decision, outputs = self.original.decision, self.outputs
        return read_examples(self.stream, lambda x: decision.answer(x, outputs), self._frame)

    def _subset(self, rows: Rows) -> Images:
        return replace(self.images, entries=[self._examples.entries[row] for row in rows])

    def _own_backbones(self) -> list[ModelLike]:
        is_small = usual_side(self.images) <= LARGEST_THUMBNAIL
        return [load_backbone(each, for_thumbnails=is_small) for each in HARDENING_BACKBONES]

    def _fit(self, models: Sequence[ModelLike]) -> Surrogates:
        images = self._subset(self._examples.training)
        return Ensemble(
            models, images, self.runtime, self.config.seed, progress=self.progress
        ).load()

    def _own(self, model: Model) -> Surrogates:
        """Makes a surrogate of a model that has the original's outputs."""
        return {Surrogate(model, self._sample, self.runtime): OwnClasses(self.outputs)}

    def _refined(self, surrogates: Surrogates, steps: int = defaults.REFINING_STEPS) -> Adversary:
        return self._plain("refined")[0].with_config(surrogates=surrogates, steps=steps)

    def _plain(self, *attacks: str) -> list[Adversary]:
        return planning.choose_adversaries(attacks, self.config, self.images)

    def _changes(self, adversaries: Sequence[Adversary]) -> AdversarialImages:
        images = self._subset(self._examples.training).sample(self._effort.attacked_images)
        found = collect_changes(
            adversaries, images, self._frame, self.journal, progress=self.progress
        )
        return AdversarialImages(found, self._effort.step_levels)

    def _train(
        self,
        trainee: Trainee,
        examples: Examples,
        changes: AdversarialImages,
        epochs: int,
        activity: str,
    ) -> None:
        config = configure(
            trainee,
            examples,
            self.runtime,
            epochs=epochs,
            mirror=self.mirror,
            seed=self.config.seed,
        )
        trainer = Trainer(trainee, examples, config, changes)
        state = self.journal.state_file(f"{activity} {trainer.settings}")
        trainer.run(state, activity, progress=self.progress)

    def _hardened_rival(self, changes: AdversarialImages) -> Surrogates:
        """Trains another network on the same images and changes, as an attacker could."""
        examples, most, seed = self._examples, self._effort.rival_images, self.config.seed
        few = seeds.generator(seed, "rival").permutation(examples.training)[:most]
        side = min(examples.size)
        spec = NetworkSpec.for_images(self._effort.rival, self.original.outputs, side)
        framing = replace(self.original.model.preprocessing, mean=IMAGENET.mean, std=IMAGENET.std)
        rival = Model(new_network(spec, seed), framing, task=self.original.model.task)
        trainee = new_trainee(spec, rival, examples.size, self.original.device)
        trainee = replace(trainee, recipe=trainee.recipe._replace(validates=False))
        epochs = min(math.ceil(most / len(few)), self.epochs)
        self._train(trainee, replace(examples, training=few), changes, epochs, "Hardening a rival")
        return self._own(replace(rival, name="The hardened rival"))


def _apart_from(
    surrogates: Surrogates, seen: Sequence[Runner], records: Sequence[Mapping[str, Any]]
) -> Surrogates:
    """Leaves out any that is, or began as, one of the `seen` networks."""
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
