"""A finished evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zqba.core.errors import Skipped
from zqba.core.extras import import_extra
from zqba.evaluation.results import Result, by_target, correctness, gate, rates
from zqba.evaluation.results.by_label import LabelResult, blind_targets, label_scores
from zqba.evaluation.results.gallery import Example
from zqba.evaluation.results.hardening import hardenings
from zqba.evaluation.results.illustrations import Illustration
from zqba.evaluation.results.statistics import wilson_interval
from zqba.evaluation.results.worst_case import CLEAN, WorstCase, counts_in_worst_case
from zqba.models.surrogates.fit import SurrogateFit, doubt_about

WEAK_TEST = (
    "The strongest attack, refined, was not run, so the real worst case may be far lower. Leave "
    "--attack out to run it."
)


@dataclass(frozen=True, repr=False)
class Run:
    """What `evaluate` found. A notebook shows its conclusion, tables and a few pictures.

    Attributes:
        results: A `Result` for each target and attack.
        rows: A pyarrow table with a row for each image, attack and target.
        settings: The images, targets, attacks and arguments, as `summary.json` records them.
        skipped: The `id` of each image that could not be read, and the `reason`.
        sweep: With a sweep, the results at each floor: of JOD if the budget has one, else of SSIM.
        gallery: A few images that flipped, for each target and attack.
        outdated: Whether a later `evaluate` into the folder that this run was read from has failed
            or is still going on.
        illustrations: The report's pictures of the images that a target got wrong.

    Example:
        >>> run = zqba.evaluate("photos", "model.py:build", attack="learned")
        >>> run.worst_case[0].accuracy <= run.results[0].accuracy
        True
    """

    results: Sequence[Result]
    rows: pa.Table
    settings: Mapping[str, Any]
    skipped: Sequence[Skipped]
    sweep: Mapping[float, Sequence[Result]] = field(default_factory=dict)
    gallery: Sequence[Example] = ()
    outdated: bool = False
    illustrations: Sequence[Illustration] = ()

    @cached_property
    def worst_case(self) -> list[WorstCase]:
        """A `WorstCase` for each target that met a zero-query attack within the budget."""
        groups = by_target(filter(counts_in_worst_case, self.results))
        return [_worst_case(self, results) for results in groups.values()]

    @property
    def surrogate_fits(self) -> list[SurrogateFit]:
        """How well each surrogate of "refined" knew the classes."""
        records = (s.get("fit") for a in self.settings["attacks"] for s in a.get("surrogates", ()))
        return list(dict.fromkeys(SurrogateFit(**fields) for fields in records if fields))

    @property
    def has_chosen_classes(self) -> bool:
        """Whether the run had `from_class` or `toward`."""
        return bool(self.settings.get("from_classes")) or self.settings.get("toward") is not None

    @property
    def doubts(self) -> list[str]:
        """Any reasons why a high worst-case accuracy would not show that a target is robust."""
        weak = any("refined" not in worst.attacks for worst in self.worst_case)
        doubts = [WEAK_TEST if weak else None, doubt_about(self.surrogate_fits)]
        doubts += (hardening.doubt for hardening in hardenings(self).values())
        return [*filter(None, doubts), *blind_targets(self), *self.settings.get("absences", ())]

    def by_label(self, threshold: float | Sequence[float] | None = None) -> list[LabelResult]:
        """Counts the misses and false alarms of binary and multi-label targets, from their scores.

        Args:
            threshold: Another than the targets' own to try: one value, or one for each label.

        Returns:
            A `LabelResult` for each such target, label and attack, with the worst case first. The
            list is empty without labels, and for a run from before 0.4.0, which has no scores.

        Raises:
            InputError: If a threshold is not between 0 and 1, or their number fits no target.

        Example:
            >>> run = zqba.evaluate("parts", "model.py:inspector", attack="learned")
            >>> run.by_label(threshold=0.1)[0].misses <= run.by_label()[0].misses
            True
        """
        return [r for scores in label_scores(self).values() for r in scores.results(threshold)]

    def below(self, accuracy: float) -> list[WorstCase | Result]:
        """Applies the gate of `--fail-under`.

        Args:
            accuracy: The lowest accuracy that passes, in 0..1.

        Returns:
            Each worst case that is lower, and each lower result of a query or white-box attack
            that kept the budget. An empty list is a pass.

        Raises:
            InputError: If the run is no evidence for a pass. That is so without labels or a real
                attack, with surrogates that fit poorly, where the outcome may depend on skipped or
                missing images, and where the run is `outdated`.

        Example:
            >>> zqba.load_run("run").below(0.0)
            []
        """
        return gate.below(self, accuracy)

    def rows_of(self, result: Result) -> pa.Table:
        """Returns the rows that `result`, which is one of `results`, was drawn from.

        Example:
            >>> run = zqba.load_run("run")
            >>> len(run.rows_of(run.results[0])) == run.results[0].images
            True
        """
        chosen = (pc.field("target") == result.target) & (pc.field("attack") == result.attack)
        return self.rows.filter(chosen)

    def to_pandas(self) -> Any:
        """Returns `results` as a data frame. For the rows, there is `run.rows.to_pandas()`.

        Raises:
            InputError: If pandas is not installed.

        Example:
            >>> list(zqba.load_run("run").to_pandas().columns[:3])
            ['target', 'attack', 'images']
        """
        pandas = import_extra("pandas", "pandas", "A data frame")
        return pandas.DataFrame(list(map(asdict, self.results)))

    def to_markdown(self) -> str:
        """Returns a summary without pictures, for a pull request or the page of a CI job.

        Example:
            >>> "worst-case accuracy" in zqba.load_run("run").to_markdown()
            True
        """
        from zqba.evaluation.reports.markdown import run_markdown

        return run_markdown(self)

    def __repr__(self) -> str:
        return f"Run(worst_case={self.worst_case}, results={self.results}, skipped={self.skipped})"

    def _repr_html_(self) -> str:
        from zqba.evaluation.reports.pages import notebook_cell

        return notebook_cell(self)


def swept_floor(run: Run) -> str:
    """Names the limit whose values are the keys of a run's `sweep`."""
    return "min_jod" if any("min_jod" in a for a in run.settings["attacks"]) else "min_ssim"


def correct_by_attack(run: Run, results: Sequence[Result]) -> dict[str, np.ndarray]:
    """Returns which images one target gets right in the worst case, when clean and in each result.

    The images are in the order of their ids, so that those of two runs line up.
    """
    attacked = {}
    for result in results:
        clean, attacked[result.attack] = correctness(run.rows_of(result).sort_by("image"))
    counted = [attacked[result.attack] for result in results if counts_in_worst_case(result)]
    return {WorstCase.attack: np.all([clean, *counted], axis=0), CLEAN: clean, **attacked}


def _worst_case(run: Run, results: Sequence[Result]) -> WorstCase:
    correct = correct_by_attack(run, results)
    always = correct[WorstCase.attack]
    return WorstCase(
        **rates(correct[CLEAN], always),
        target=results[0].target,
        metric=results[0].metric,
        accuracy_interval=wilson_interval(int(always.sum()), len(always)),
        attacks=tuple(result.attack for result in results),
    )
