"""Keeping a later run on a hardened model from flattering it."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from zqba.core.tensors import Raster
from zqba.evaluation.results.run import Run
from zqba.models.identity import Identity
from zqba.models.runner import Runner
from zqba.models.runtime import Runtime
from zqba.models.sources import ModelLike
from zqba.models.target import Target


def trained_against_all(
    targets: Iterable[Target], surrogates: Sequence[ModelLike], sample: Raster, runtime: Runtime
) -> bool:
    """Whether some target was hardened against every one of these surrogates."""
    hardenings = [target.model.hardening for target in targets if target.model.hardening]
    if not hardenings:
        return False
    given = [Runner(model, sample, runtime).identity for model in surrogates]
    for hardening in hardenings:
        seen = [Identity.from_record(record) for record in hardening.surrogates]
        if all(any(map(identity.matches, seen)) for identity in given):
            return True
    return False


class TrainingImageCount:
    """Counts the images of a run that each hardened target was trained on."""

    def __init__(self, targets: Collection[Target]) -> None:
        self._targets, self._counts = targets, Counter[Target]()

    def add(self, digests: Sequence[str]) -> None:
        for target in self._targets:
            if hardening := target.model.hardening:
                self._counts[target] += sum(digest in hardening.digests for digest in digests)

    def note_in(self, run: Run) -> None:
        """Adds the counts to the run's record of each target."""
        for target, record in zip(self._targets, run.settings["targets"], strict=True):
            if target.model.hardening:
                record["hardening"]["trained_on"] = self._counts[target]
