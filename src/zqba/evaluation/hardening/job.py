"""A whole hardening: attack some images, train a copy of the model, and test both."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median_low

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
from zqba.evaluation.hardening.changes import Changes, collect_changes
from zqba.evaluation.hardening.table import Attackers, before_and_after
from zqba.models.hardening import Hardening
from zqba.models.identity import share_weights
from zqba.models.model import Model
from zqba.models.networks.spec import NetworkSpec
from zqba.models.outputs.classes import OutputsByLabel
from zqba.models.preprocessing import IMAGENET
from zqba.models.runner import Runner
from zqba.models.runtime import Runtime
from zqba.models.sources import ModelLike
from zqba.models.surrogates.objectives import Objective, OwnClasses
from zqba.models.surrogates.surrogate import Surrogate
from zqba.models.target import Target
from zqba.training.examples import Examples, read_examples
from zqba.training.surrogates import Ensemble
from zqba.training.surrogates.backbones import HARDENING_BACKBONES, load_backbone
from zqba.training.trainees import Trainee, copy_to_harden, new_network, new_trainee
from zqba.training.trainer import Trainer, configure

Surrogates = Mapping[Surrogate, Objective]


@dataclass(frozen=True)
class Effort:
    attacked_images: int
    tested_images: int
    rival: str  # The network that an attacker hardens in the same way.
    rival_images: int  # The most that it is shown, over all its epochs.


FOR_THUMBNAILS = Effort(4000, 500, "resnet9", 200_000)
FOR_PHOTOS = Effort(400, 200, "timm:resnet18.a1_in1k", 6000)
TRAINING_STEPS = 3  # Of `refined`, on each surrogate.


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
        self._are_thumbnails = usual_side(self.images) <= LARGEST_THUMBNAIL
        self._effort = FOR_THUMBNAILS if self._are_thumbnails else FOR_PHOTOS
        self.stream = Stream(self.images, "Reading", progress=self.progress)

    def run(self, models: Sequence[ModelLike]) -> Model:
        """Hardens against these models or, without any, against zqba's own."""
        trainee = copy_to_harden(self.original, self._input_size)
        seen = self._fit(models or self._own_backbones())
        unseen = _apart_from(self._fit([]), [*seen])
        itself = self._as_surrogate(self.original.model)
        changes = self._changes([self._refined(each, TRAINING_STEPS) for each in (seen, itself)])

        self._train(trainee, self._examples, changes, self.epochs, "Hardening")
        network = copy.deepcopy(self.original.model.network)
        network.load_state_dict(trainee.network.state_dict())  # type: ignore[attr-defined]
        hardened = replace(self.original.model, network=network, source_digest=None)
        del trainee

        usual = [self._refined(unseen, defaults.AUTO_PASSES // len(unseen)), *self._without_models]
        rival, old = ([self._refined(each)] for each in (self._hardened_rival(changes), itself))
        tests = {
            "Clean": Attackers([], []),
            "Unseen surrogates": Attackers(usual, usual),
            "A surrogate hardened in the same way": Attackers(rival, rival),
            "The old model as the surrogate": Attackers(old, old),
            "White box": Attackers(old, [self._refined(self._as_surrogate(hardened))]),
        }
        held_out = self._subset(self._examples.validation).sample(self._effort.tested_images)
        new = Target(hardened, self._sample, self.runtime)
        table = before_and_after(
            self.original, new, self.outputs, tests, held_out, self.journal, progress=self.progress
        )
        # Hardening a model again adds to what it has seen.
        earlier = self.original.model.hardening or Hardening([], [], 0, frozenset())
        surrogates = [*earlier.surrogates, *(each.record() for each in (*seen, *itself))]
        digests = earlier.digests.union(self._examples.digests[i] for i in self._examples.training)
        return replace(hardened, hardening=Hardening(surrogates, table, len(held_out), digests))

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
        return [load_backbone(b, for_thumbnails=self._are_thumbnails) for b in HARDENING_BACKBONES]

    def _fit(self, models: Sequence[ModelLike]) -> Surrogates:
        images = self._subset(self._examples.training)
        return Ensemble(
            models, images, self.runtime, self.config.seed, progress=self.progress
        ).load()

    def _as_surrogate(self, model: Model) -> Surrogates:
        return {Surrogate(model, self._sample, self.runtime): OwnClasses(self.outputs)}

    def _refined(self, surrogates: Surrogates, steps: int = defaults.REFINING_STEPS) -> Adversary:
        (adversary,) = planning.choose_adversaries(["refined"], self.config, self.images)
        return adversary.with_config(surrogates=surrogates, steps=steps)

    @cached_property
    def _without_models(self) -> list[Adversary]:
        names = "learned", "noise", "checkerboard"
        return planning.choose_adversaries(names, self.config, self.images)

    def _changes(self, adversaries: Sequence[Adversary]) -> Changes:
        examples, random = self._examples, seeds.generator(self.config.seed, "attacked")
        rows = np.sort(random.permutation(examples.training)[: self._effort.attacked_images])
        levels = collect_changes(
            adversaries, self._subset(rows), self._frame, self.journal, progress=self.progress
        )
        own = np.full((len(examples.labels), len(adversaries)), -1)
        own[rows] = np.arange(len(levels)).reshape(len(rows), -1)
        return Changes(levels, own)

    def _train(
        self, trainee: Trainee, examples: Examples, changes: Changes, epochs: int, activity: str
    ) -> None:
        config = configure(
            trainee,
            examples,
            self.runtime,
            epochs=epochs,
            mirror=self.mirror,
            seed=self.config.seed,
        )
        trainer = Trainer(trainee, examples, config, changes.add_to)
        state = self.journal.state_file(f"{activity} {trainer.settings}")
        trainer.run(state, activity, progress=self.progress)

    def _hardened_rival(self, changes: Changes) -> Surrogates:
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
        return self._as_surrogate(replace(rival, name="The hardened rival"))


def _apart_from(surrogates: Surrogates, seen: Sequence[Runner]) -> Surrogates:
    """Leaves out any that is, or began as, one of the `seen` networks."""
    unseen = {
        surrogate: objective
        for surrogate, objective in surrogates.items()
        if not any(share_weights(surrogate.weights, other.weights) for other in seen)
    }
    if not unseen:
        raise InputError(
            "These surrogates include all of `evaluate`'s own, so none is left to test the result "
            "fairly. Leave at least one of them out."
        )
    return unseen
