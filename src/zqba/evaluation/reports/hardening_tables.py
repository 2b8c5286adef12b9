"""A hardened target's accuracy before and after, and what that does and does not show."""

from collections.abc import Iterator

from zqba.evaluation.results.hardening import hardenings
from zqba.evaluation.results.run import Run

TRANSFER_ONLY = (
    "Hardening defends against transfer only: changes that were prepared on other models. Someone "
    "who has the hardened weights, or who can query them, may still succeed."
)


def tables(run: Run) -> dict[str, list[dict[str, str]]]:
    return {
        f"{target}: accuracy before and after hardening, on {found.images:,} validation images": [
            {"Test": row["test"], "Before": _rate(row["before"]), "After": _rate(row["after"])}
            for row in found.table
        ]
        for target, found in hardenings(run).items()
        if found.table
    }


def notes(run: Run) -> Iterator[str]:
    used = {fit.surrogate for fit in run.surrogate_fits}
    for target, found in hardenings(run).items():
        yield f"{target} was hardened against {', '.join(found.surrogates)}."
        if known := [name for name in found.surrogates if name in used]:
            yield (
                f"This run attacked it through {', '.join(known)} again, so an attacker with other "
                "surrogates may do better."
            )
    if hardenings(run):
        yield TRANSFER_ONLY


def _rate(accuracy: float | None) -> str:
    return "n/a" if accuracy is None else f"{accuracy:.1%}"
