"""A model under test. It is shown finished 8-bit images and nothing else."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any

from zqba.core.batching import map_rasters
from zqba.core.errors import InputError
from zqba.core.images import Label
from zqba.core.tensors import Logits, Raster
from zqba.models.defences import Defence
from zqba.models.defences.transforms import defend
from zqba.models.runner import Runner
from zqba.models.runtime import Runtime
from zqba.models.sources import ModelLike


class Target(Runner):
    """A classifier, which always runs as it was written and in its own precision."""

    def __init__(
        self, model: ModelLike, sample: Raster, runtime: Runtime, labels: Collection[Label] = ()
    ) -> None:
        super().__init__(model, sample, runtime, labels)
        task = self.inspection.task
        if task.why_features:
            raise InputError(
                f"{self.name} {task.why_features}, so it has no accuracy to measure. Choose "
                "weights that were trained to classify, or use it as a surrogate."
            )
        if task.why_another_task:
            raise InputError(f"{self.name} {task.why_another_task}")

    @property
    def undefended(self) -> Target:
        """This target without any defence."""
        return self


class Defended(Target):
    """A target that sees each image only after a defence has changed it."""

    def __init__(self, undefended: Target, defence: Defence) -> None:
        vars(self).update(vars(undefended))  # The same network, which is already inspected.
        self._undefended, self.defence = undefended, defence

    @property
    def undefended(self) -> Target:
        return self._undefended

    def logits_of(self, rasters: Sequence[Raster]) -> Logits:
        return self.undefended.logits_of(map_rasters(partial(defend, self.defence), rasters))

    def record(self) -> dict[str, Any]:
        return self.undefended.record() | {"defence": str(self.defence)}


def undefended_targets(targets: Iterable[Target]) -> list[Target]:
    return [target for target in targets if target.undefended is target]
