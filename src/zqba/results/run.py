"""A finished evaluation."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from zqba.defaults import require_rate
from zqba.errors import InputError, Skipped
from zqba.extras import import_extra
from zqba.results import Result, wording
from zqba.results.gallery import Example


@dataclass(frozen=True, repr=False)
class Run:
    """What `evaluate` found.

    Attributes:
        results: One for each target and attack.
        rows: One for each image, attack and target.
        sweep: The results at each SSIM floor of a sweep.
        gallery: A few images that flipped, for each target and attack.
    """

    results: Sequence[Result]
    rows: pa.Table
    settings: Mapping[str, Any]
    skipped: Sequence[Skipped]
    sweep: Mapping[float, Sequence[Result]] = field(default_factory=dict)
    gallery: Sequence[Example] = ()

    def below(self, accuracy: float) -> list[Result]:
        """The results within the budget whose accuracy is lower. Any of them fails a gate."""
        require_rate("--fail-under", accuracy)
        if not any(result.keeps_budget for result in self.results):
            raise InputError(
                "No attack of this run kept the budget, so there is nothing to gate on."
            )
        return [r for r in self.results if r.keeps_budget and r.accuracy < accuracy]

    def rows_of(self, result: Result) -> pa.Table:
        chosen = (pc.field("target") == result.target) & (pc.field("attack") == result.attack)
        return self.rows.filter(chosen)

    def to_pandas(self) -> Any:
        """`results` as a data frame. For the rows, there is `run.rows.to_pandas()`."""
        pandas = import_extra("pandas", "pandas", "A data frame")
        return pandas.DataFrame(list(map(asdict, self.results)))

    def __repr__(self) -> str:
        return f"Run(results={self.results!r}, skipped={self.skipped!r})"

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Any) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        tables = (
            f"<table><caption>{html.escape(wording.title(group[0]))}</caption>"
            f"{row('th', wording.cells(group[0]))}"
            f"{''.join(row('td', wording.cells(result).values()) for result in group)}</table>"
            for group in wording.by_target(self.results).values()
        )
        notes = (f"<p>{html.escape(note)}</p>" for note in wording.notes(self.results))
        return "".join([*tables, *notes])
