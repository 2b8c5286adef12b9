"""Surrogates for the user's own classes, made from their images and labels alone.

Nothing in this package can reach a target, so it never sees one's weights or answers.
"""

import warnings
from collections.abc import Sequence
from functools import partial

from zqba.core import defaults
from zqba.core.errors import SetupWarning
from zqba.core.images import LARGEST_THUMBNAIL
from zqba.core.progress import say
from zqba.data import Images, first_picture, usual_side
from zqba.models.runtime import Runtime
from zqba.models.sources import ModelLike
from zqba.models.surrogates.fit import SurrogateFit, describe_fits, doubt_about
from zqba.models.surrogates.objectives import Objective, OwnClasses
from zqba.models.surrogates.surrogate import Surrogate
from zqba.training.surrogates.backbones import BACKBONES, load_backbone
from zqba.training.surrogates.from_scratch import can_train, train_surrogate
from zqba.training.surrogates.grouping import group_by_cluster, group_by_label
from zqba.training.surrogates.head_choice import fit_objective
from zqba.training.surrogates.sample import read_sample

AUTO = "auto"


class Ensemble:
    """The surrogates that the user named or, for "auto" or none, zqba's own.

    They are fitted on first use. A copy that is then sent to another process only loads them, so
    all the workers of a cluster follow the very same heads.
    """

    def __init__(
        self,
        models: Sequence[ModelLike],
        images: Images,
        runtime: Runtime,
        seed: int = 0,
        *,
        progress: bool = False,
    ) -> None:
        self._named = [model for model in models if not (isinstance(model, str) and model == AUTO)]
        self._is_auto = not models or len(self._named) < len(models)
        self._images, self._runtime, self._seed, self._progress = images, runtime, seed, progress
        self._fitted: list[tuple[ModelLike, Objective]] = []
        self.digest: str | None = None  # Of the images that they were fitted to.

    @property
    def default_steps(self) -> int:
        """Of each surrogate. zqba's own share a fixed number of passes among them."""
        if not self._is_auto:
            return defaults.REFINING_STEPS
        return defaults.AUTO_PASSES // (len(self._fitted) - len(self._named))

    def load(self) -> dict[Surrogate, Objective]:
        """Each surrogate, ready to run, with what an attack should lower on it."""
        labels = {entry.label for entry in self._images.entries if entry.label}
        sample = first_picture(self._images).raster
        ready = partial(Surrogate, sample=sample, runtime=self._runtime, labels=labels)
        if self._fitted:
            return {ready(model): objective for model, objective in self._fitted}
        thumbnails = usual_side(self._images) <= LARGEST_THUMBNAIL
        named = {ready(model): model for model in self._named}
        backbones = BACKBONES if self._is_auto else ()
        own = [ready(load_backbone(each, for_thumbnails=thumbnails)) for each in backbones]
        objectives = self._fit(list(named), own, thumbnails)
        self._fitted = [(named.get(s, s.model), objective) for s, objective in objectives.items()]
        self._report([objective.fit for objective in objectives.values() if objective.fit])
        return objectives

    def _fit(
        self, named: Sequence[Surrogate], own: Sequence[Surrogate], thumbnails: bool
    ) -> dict[Surrogate, Objective]:
        labelled = any(entry.label for entry in self._images.entries)
        # Without labels, nothing can show that a named classifier's classes are the wrong ones.
        objectives: dict[Surrogate, Objective] = {
            surrogate: OwnClasses({}, SurrogateFit(surrogate.name, "unlabelled"))
            for surrogate in named
            if surrogate.classifies and not labelled
        }
        if not (unfitted := [s for s in (*named, *own) if s not in objectives]):
            return objectives
        sample = read_sample(
            self._images, unfitted, thumbnails=thumbnails and bool(own), progress=self._progress
        )
        self.digest = sample.digest
        if labelled:
            classes = group_by_label(sample.labels)
        else:
            classes = group_by_cluster(list(map(sample.features, unfitted)), self._seed)
        objectives |= {s: fit_objective(s, sample, classes) for s in unfitted}
        if own and thumbnails and can_train(classes):
            surrogate, objective = train_surrogate(
                sample, classes, self._runtime, self._seed, progress=self._progress
            )
            objectives[surrogate] = objective
        return objectives

    def _report(self, fits: Sequence[SurrogateFit]) -> None:
        if self._progress:
            say(describe_fits(fits))
        if doubt := doubt_about(fits):
            warnings.warn(doubt, SetupWarning, stacklevel=1)
