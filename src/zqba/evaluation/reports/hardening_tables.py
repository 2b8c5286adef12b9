"""A hardened target's accuracy before and after, and what that does and does not show."""

from collections.abc import Iterator

from zqba.core.defaults import flag_of
from zqba.evaluation.results.hardening import hardenings
from zqba.evaluation.results.run import Run


def tables(run: Run) -> dict[str, list[dict[str, str]]]:
    return {
        f"{target}: accuracy before and after hardening, on {found.images:,} validation images": [
            {"Test": row["test"], "Before": f"{row['before']:.1%}", "After": f"{row['after']:.1%}"}
            for row in found.table
        ]
        for target, found in hardenings(run).items()
        if found.table
    }


def notes(run: Run) -> Iterator[str]:
    for target, found in hardenings(run).items():
        yield f"{target} was hardened against {', '.join(found.surrogates)}."
        for attack in run.settings["attacks"][:1]:
            limits = {*found.budget, *({"min_jod"} & attack.keys())}
            if any(attack.get(limit) != found.budget.get(limit) for limit in limits):
                options = " ".join(f"{flag_of(name)} {at:g}" for name, at in found.budget.items())
                yield f"Its table is for another budget than this run's: {options}."
        yield from found.caveats
