"""A finished evaluation."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zqba.core.errors import Skipped
from zqba.core.extras import import_extra
from zqba.evaluation.results import Result, correctness, gate, wording
from zqba.evaluation.results.gallery import Example
from zqba.evaluation.results.worst_case import WorstCase, counts_in_worst_case, worst_case_of
from zqba.models.surrogates.fit import SurrogateFit, doubt_about


@dataclass(frozen=True, repr=False)
class Run:
    """What `evaluate` found.

    Attributes:
        results: One for each target and attack.
        rows: One for each image, attack and target.
        sweep: The results at each SSIM floor of a sweep.
        gallery: A few images that flipped, for each target and attack.
        outdated: Whether a later `evaluate` into the folder that this run was read from has failed
            or is still going on.
    """

    results: Sequence[Result]
    rows: pa.Table
    settings: Mapping[str, Any]
    skipped: Sequence[Skipped]
    sweep: Mapping[float, Sequence[Result]] = field(default_factory=dict)
    gallery: Sequence[Example] = ()
    outdated: bool = False

    @cached_property
    def worst_case(self) -> list[WorstCase]:
        """The headline for each target that met a zero-query attack within the budget."""
        groups = wording.by_target(list(filter(counts_in_worst_case, self.results))).values()
        return [worst_case_of(group, *self.right_throughout(group)) for group in groups]

    @property
    def surrogate_fits(self) -> list[SurrogateFit]:
        """How well each surrogate of "refined" knew the classes."""
        records = (s.get("fit") for a in self.settings["attacks"] for s in a.get("surrogates", ()))
        return list(dict.fromkeys(SurrogateFit(**fields) for fields in records if fields))

    @property
    def doubts(self) -> list[str]:
        """Any reasons why a high worst-case accuracy would not show that a target is robust."""
        weak = any("refined" not in worst.attacks for worst in self.worst_case)
        doubts = [wording.WEAK_TEST if weak else None, doubt_about(self.surrogate_fits)]
        return [*filter(None, doubts), *self.settings.get("absences", ())]

    @property
    def headlines(self) -> list[str]:
        """The sentences that lead the results: each worst case, and then any doubts."""
        return [*map(wording.headline, self.worst_case), *self.doubts]

    def below(self, accuracy: float) -> list[WorstCase | Result]:
        """Returns what fails a gate at this accuracy. An empty list is a pass.

        The list has each worst case that is lower. Query and white-box attacks are no part of a
        worst case, but where they were asked for and kept the budget, their results count too.

        Raises:
            InputError: If the run is no evidence for a pass. That is so without labels or a real
                attack, with surrogates that fit poorly, where the outcome may depend on skipped or
                missing images, and where a later `evaluate` into the run's folder did not finish.
        """
        failures = gate.figures_below(self, accuracy)
        if not failures:
            gate.require_few_skipped(self, accuracy)
        return failures

    def correctness_of(self, result: Result) -> tuple[np.ndarray, np.ndarray]:
        """In the order of the images' ids: which are right when clean, and which when attacked."""
        return correctness(self.rows_of(result).sort_by("image"))

    def right_throughout(self, results: Sequence[Result]) -> tuple[np.ndarray, np.ndarray]:
        """For one target, in the order of the images' ids: which are right when clean, and which
        also under every one of these attacks."""
        outcomes = np.array([self.correctness_of(result) for result in results])
        return outcomes[0, 0], np.asarray(outcomes.all(axis=(0, 1)))

    def rows_of(self, result: Result) -> pa.Table:
        chosen = (pc.field("target") == result.target) & (pc.field("attack") == result.attack)
        return self.rows.filter(chosen)

    def to_pandas(self) -> Any:
        """`results` as a data frame. For the rows, there is `run.rows.to_pandas()`."""
        pandas = import_extra("pandas", "pandas", "A data frame")
        return pandas.DataFrame(list(map(asdict, self.results)))

    def __repr__(self) -> str:
        return f"Run(worst_case={self.worst_case}, results={self.results}, skipped={self.skipped})"

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Any) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        tables = (
            f"<table><caption>{html.escape(wording.title(group[0]))}</caption>"
            f"{row('th', wording.cells(group[0]))}"
            f"{''.join(row('td', wording.cells(result).values()) for result in group)}</table>"
            for group in wording.by_target(self.results).values()
        )
        headlines = (f"<p><b>{html.escape(line)}</b></p>" for line in self.headlines)
        notes = wording.notes(self.results, self.surrogate_fits)
        return "".join([*headlines, *tables, *(f"<p>{html.escape(note)}</p>" for note in notes)])
