"""What a run records about a target that `zqba harden` made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zqba.evaluation.results.run import Run


@dataclass(frozen=True)
class HardenedTarget:
    """How one target was hardened.

    Attributes:
        surrogates: The names of those that it was trained against.
        trained_on: How many of the run's images it was trained on.
        images: How many validation images `table` was measured on.
        table: For each `test`, the accuracy `before` and `after` hardening.
        budget: That of the table's attacks.
        caveats: Sentences on what the table does not show.
    """

    target: str
    surrogates: Sequence[str]
    trained_on: int
    images: int
    table: Sequence[Mapping[str, Any]]
    budget: Mapping[str, float]
    caveats: Sequence[str]

    @property
    def doubt(self) -> str | None:
        if not self.trained_on:
            return None
        return (
            f"{self.target} was hardened on {self.trained_on:,} of these images, so its figures "
            "here are too good. Evaluate it on images that it was not trained on."
        )


def hardenings(run: Run) -> dict[str, HardenedTarget]:
    """Returns those of a run's targets, leaving out their copies behind a defence."""
    return {
        target["name"]: HardenedTarget(target["name"], **target["hardening"])
        for target in run.settings.get("targets", ())
        if target.get("hardening") and not target.get("defence")
    }
