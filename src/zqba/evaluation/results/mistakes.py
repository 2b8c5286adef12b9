"""The images that one target gets wrong, and what it answers for them."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from zqba.evaluation.results import Result
from zqba.evaluation.results.run import Run
from zqba.evaluation.results.worst_case import CLEAN, WorstCase, counts_in_worst_case


def by_harm(results: Sequence[Result]) -> list[Result]:
    """Puts first the attack that flipped most images, and the controls after every attack."""
    return sorted(results, key=lambda result: (result.control, -(result.success_rate or 0)))


def mistakes_by_attack(run: Run, results: Sequence[Result]) -> dict[str, pa.Table]:
    """Returns the images that flip in the worst case or in each result, and those wrong when clean.

    In the worst case, an image has the row of the most harmful attack that flipped it. See
    `answers` for the columns.
    """
    was_right, flipped = pc.field("clean_correct"), {}
    for result in by_harm(results):
        rows = run.rows_of(result)
        flipped[result.attack] = answers(rows.filter(was_right & ~pc.field("correct")))
    found = {**flipped, CLEAN: answers(rows.filter(~was_right), clean=True)}
    if counted := [flipped[r.attack] for r in by_harm(results) if counts_in_worst_case(r)]:
        every = pa.concat_tables(counted)
        firsts = pc.index_in(every["image"].unique(), every["image"])
        return {WorstCase.attack: every.take(firsts), **found}
    return found


def answers(rows: pa.Table, *, clean: bool = False) -> pa.Table:
    """Returns each row's `image`, `attack`, `truth`, `answer`, `confidence` and `ssim`.

    `truth` and `answer` list the target's outputs with spaces between them, since a multi-label
    image has any number. Without labels, the clean prediction is the truth.
    """
    prefix = "clean_" if clean else ""
    return pa.table(
        {
            "image": rows["image"],
            "attack": pa.repeat(CLEAN, len(rows)) if clean else rows["attack"],
            "truth": pc.coalesce(_outputs(rows, "label"), _outputs(rows, "clean_prediction")),
            "answer": _outputs(rows, f"{prefix}prediction"),
            "confidence": rows[f"{prefix}prediction_probability"],
            "ssim": pa.repeat(1.0, len(rows)) if clean else rows["ssim"],
        }
    )


def _outputs(rows: pa.Table, column: str) -> pa.ChunkedArray:
    several = pc.binary_join(rows[f"{column}s"].cast(pa.list_(pa.string())), " ")
    return pc.coalesce(rows[column].cast(pa.string()), several)
