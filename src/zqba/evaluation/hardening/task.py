"""A model with the images to harden it on, from which the attacks and trainings are made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median_low
from typing import NamedTuple

from zqba.attacks.config import AttackConfig
from zqba.core import defaults
from zqba.core.images import Size, resize_raster
from zqba.core.resuming import Journal
from zqba.core.tensors import Raster, Rows
from zqba.data import Images, Stream, first_picture, sample_sizes
from zqba.evaluation import planning
from zqba.evaluation.adversary import Adversary
from zqba.models.model import Model
from zqba.models.outputs.classes import OutputsByLabel
from zqba.models.runtime import Runtime
from zqba.models.sources import ModelLike
from zqba.models.surrogates.objectives import Objective, OwnClasses
from zqba.models.surrogates.surrogate import Surrogate
from zqba.models.target import Target
from zqba.training.adversarial_images import AdversarialImages
from zqba.training.examples import Examples, read_examples
from zqba.training.surrogates import Ensemble
from zqba.training.trainees import LARGEST_SMALL_INPUT, Trainee
from zqba.training.trainer import Trainer, configure

Surrogates = Mapping[Surrogate, Objective]


class Effort(NamedTuple):
    """How a hardening is scaled to the size of the model's input."""

    attacked_images: int
    step_levels: float
    tested_images: int
    rival: str  # The network that an attacker hardens in the same way.
    rival_images: int  # The most that it is shown, over all its epochs.


FOR_SMALL_INPUTS = Effort(3000, 3.0, 400, "resnet9", 100_000)
FOR_LARGE_INPUTS = Effort(300, 1.5, 150, "timm:resnet18.a1_in1k", 3800)


@dataclass(kw_only=True)
class HardeningTask:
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
        self.sample = first_picture(self.images).raster
        self.stream = Stream(self.images, "Reading", progress=self.progress)
        # A model that does not resize is trained at the images' usual size.
        sizes = map(self.original.model.preprocessing.framed_size, sample_sizes(self.images))
        self.input_size: Size = median_low(sizes)
        is_small = min(self.input_size) <= LARGEST_SMALL_INPUT
        self.effort = FOR_SMALL_INPUTS if is_small else FOR_LARGE_INPUTS

    def frame(self, raster: Raster) -> Raster:
        return resize_raster(self.original.model.preprocessing.frame(raster), self.input_size)

    @cached_property
    def examples(self) -> Examples:
        decision, outputs = self.original.decision, self.outputs
        return read_examples(self.stream, lambda x: decision.answer(x, outputs), self.frame)

    def images_at(self, rows: Rows) -> Images:
        return replace(self.images, entries=[self.examples.entries[row] for row in rows])

    def fitted(self, models: Sequence[ModelLike]) -> Surrogates:
        """Fits these models, or else the default attack's, to the training images."""
        images, seed = self.images_at(self.examples.training), self.config.seed
        return Ensemble(models, images, self.runtime, seed, progress=self.progress).load()

    def as_surrogate(self, model: Model) -> Surrogates:
        """Takes a model that has the original's outputs."""
        return {Surrogate(model, self.sample, self.runtime): OwnClasses(self.outputs)}

    def adversaries(self, *attacks: str) -> list[Adversary]:
        return planning.choose_adversaries(attacks, self.config, self.images)

    def refined(self, surrogates: Surrogates, steps: int = defaults.REFINING_STEPS) -> Adversary:
        return self.adversaries("refined")[0].with_config(surrogates=surrogates, steps=steps)

    def train(
        self, trainee: Trainee, rows: Rows, attacked: AdversarialImages, epochs: int, activity: str
    ) -> None:
        """Trains on these `rows` of the examples, or goes on with such a training."""
        examples, seed = replace(self.examples, training=rows), self.config.seed
        config = configure(
            trainee, examples, self.runtime, epochs=epochs, mirror=self.mirror, seed=seed
        )
        trainer = Trainer(trainee, examples, config, attacked)
        state = self.journal.state_file(f"{activity} {trainer.settings}")
        trainer.run(state, activity, progress=self.progress)
