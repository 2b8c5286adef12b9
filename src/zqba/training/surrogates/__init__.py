"""Surrogates for the user's own classes, made from their images and labels alone.

Nothing in this package can reach a target, so it never sees one's weights or answers.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import partial

from zqba.core import defaults
from zqba.core.errors import SetupWarning
from zqba.core.images import LARGEST_THUMBNAIL, Label
from zqba.core.progress import say
from zqba.data import Images, first_picture, usual_side
from zqba.models.runtime import Runtime
from zqba.models.sources import ModelLike
from zqba.models.surrogates.fit import SurrogateFit, describe_fits, doubt_about
from zqba.models.surrogates.objectives import Objective, OwnClasses
from zqba.models.surrogates.surrogate import Surrogate
from zqba.training.surrogates.backbones import BACKBONES, load_backbone
from zqba.training.surrogates.fitting import can_train, fit_objective, train_surrogate
from zqba.training.surrogates.sample import PHOTOS, THUMBNAILS, FitSample

AUTO = "auto"


class Ensemble:
    """The surrogates that the user named or, for "auto" or none, zqba's own.

    They are fitted on first use. A copy that is then sent to another process only loads them, so
    all the workers of a cluster follow the very same heads. The fit is also measured on each of
    the `chosen` classes.
    """

    def __init__(
        self,
        models: Sequence[ModelLike],
        images: Images,
        runtime: Runtime,
        seed: int = 0,
        chosen: Sequence[Label] = (),
        *,
        progress: bool = False,
    ) -> None:
        self._named = [model for model in models if not (isinstance(model, str) and model == AUTO)]
        self._is_auto = not models or len(self._named) < len(models)
        self._images, self._runtime, self._seed, self._progress = images, runtime, seed, progress
        self._fitted: list[tuple[ModelLike, Objective]] = []
        self._chosen = chosen
        self._ready: Callable[[ModelLike], Surrogate] | None = None  # Set once they are fitted.
        self.digest: str | None = None  # Of the images that they were fitted to.

    @property
    def default_steps(self) -> int:
        """The steps of `refined` on each surrogate. zqba's own share a fixed number of passes."""
        if not self._is_auto:
            return defaults.REFINING_STEPS
        return defaults.AUTO_PASSES // (len(self._fitted) - len(self._named))

    def load(self) -> dict[Surrogate, Objective]:
        """Returns each surrogate, ready to run, with what an attack should lower on it."""
        if self._ready is not None:
            return {self._ready(model): objective for model, objective in self._fitted}
        labels = {entry.label for entry in self._images.entries if entry.label}
        sample = first_picture(self._images).raster
        ready = partial(Surrogate, sample=sample, runtime=self._runtime, labels=labels)
        thumbnails = usual_side(self._images) <= LARGEST_THUMBNAIL
        named = {ready(model): model for model in self._named}
        backbones = BACKBONES if self._is_auto else ()
        load = partial(
            load_backbone, for_thumbnails=thumbnails, for_chosen_classes=bool(self._chosen)
        )
        own = [ready(load(backbone)) for backbone in backbones]
        # Without labels, nothing can show that a named classifier's classes are the wrong ones.
        objectives: dict[Surrogate, Objective] = {
            surrogate: OwnClasses({}, SurrogateFit(surrogate.name, "unlabelled"))
            for surrogate in named
            if surrogate.classifies and not labels
        }
        if unfitted := [s for s in (*named, *own) if s not in objectives]:
            objectives |= self._fit(unfitted, from_scratch=thumbnails and self._is_auto)
        self._fitted = [(named.get(s, s.model), objective) for s, objective in objectives.items()]
        self._ready = ready
        del self._images  # A copy has no more use for them, and they cannot always be pickled.
        fits = [objective.fit for objective in objectives.values() if objective.fit]
        if self._progress:
            say(describe_fits(fits))
        if doubt := doubt_about(fits):
            warnings.warn(doubt, SetupWarning, stacklevel=1)
        return objectives

    def _fit(
        self, surrogates: Sequence[Surrogate], from_scratch: bool
    ) -> dict[Surrogate, Objective]:
        count = THUMBNAILS if from_scratch else PHOTOS
        sample = FitSample(
            self._images, count, surrogates, self._seed, self._chosen, self._progress
        )
        self.digest = sample.digest
        objectives = {surrogate: fit_objective(surrogate, sample) for surrogate in surrogates}
        if from_scratch and can_train(sample):
            objectives |= train_surrogate(sample, self._runtime, self._seed, self._progress)
        return objectives
