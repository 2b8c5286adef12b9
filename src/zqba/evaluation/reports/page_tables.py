"""The tables that only the page has room for."""

from collections.abc import Iterator, Mapping, Sequence

from zqba.evaluation.reports.findings import ClassHarm, Findings
from zqba.evaluation.reports.overview import Cells, span, tagged_attack
from zqba.evaluation.results import Result
from zqba.evaluation.results.run import Run
from zqba.evaluation.results.statistics import wilson_interval
from zqba.evaluation.results.worst_case import WorstCase

NAMED_ANSWERS = 3
FIT_METHODS = {
    "own": "It had these classes already",
    "head": "A new last layer",
    "trained": "Trained from scratch",
    "unlabelled": "Not fitted, for lack of labels",
}


def attack_rows(found: Findings) -> Iterator[Cells]:
    has_queries = any(result.queries for result in found.results)
    figures: WorstCase | Result
    for figures in filter(None, [found.worst_case, *found.results]):
        right = round(figures.clean_accuracy * figures.images)
        flipped = round((figures.success_rate or 0) * right)
        name = tagged_attack(figures) if isinstance(figures, Result) else "Worst case"
        yield {
            "Attack": name,
            figures.metric.capitalize(): _share(figures.accuracy, figures.images),
            "Flipped": f"{flipped:,} of {right:,}",
            "Success": _share(figures.success_rate, right),
        } | ({"Queries": f"{getattr(figures, 'queries', 0):,}"} if has_queries else {})


def matrix_rows(findings: Mapping[str, Findings]) -> Iterator[Cells]:
    """Yields each target's accuracy under every attack."""
    attacks = dict.fromkeys(
        result.attack for found in findings.values() for result in found.results
    )
    for target, found in findings.items():
        cells = {result.attack: f"{result.accuracy:.1%}" for result in found.results}
        yield {
            "Model": target,
            "Clean": f"{found.leading.clean_accuracy:.1%}",
            "Worst case": f"{found.worst_case.accuracy:.1%}" if found.worst_case else "not run",
        } | {attack: cells.get(attack, "not run") for attack in attacks}


def class_rows(harms: Sequence[ClassHarm]) -> Iterator[Cells]:
    for harm in harms:
        answers = [f"{name} ({count:,})" for name, count in harm.turns_into[:NAMED_ANSWERS]]
        if others := sum(count for _, count in harm.turns_into[NAMED_ANSWERS:]):
            answers.append(f"others ({others:,})")
        yield {
            "Class": harm.name,
            "Images": f"{harm.images:,}",
            "Right when clean": f"{harm.right:,}",
            "Flipped": f"{harm.flipped:,}",
            "Share lost": _share(harm.flipped / harm.images, harm.images),
            "Turns into": "; ".join(answers),
        }


def visibility_tables(findings: Mapping[str, Findings]) -> dict[str, list[Cells]]:
    """Returns a table for the first target, and one for any attacks made anew for another."""
    tables, shown = {}, list[Cells]()
    for target, found in findings.items():
        if rows := [row for row in _visibility_rows(found.results) if row not in shown]:
            tables[f"Those made anew for {target}" if shown else "The size of the changes"] = rows
            shown += rows
    return tables


def _visibility_rows(results: Sequence[Result]) -> Iterator[Cells]:
    for result in results:
        yield {
            "Attack": result.attack,
            "Mean JOD": _number(result.jod_mean, ".2f"),
            "Lowest JOD": _number(result.jod_min, ".2f"),
            "Like a JPEG of quality": _number(result.jpeg_quality, "d"),
            "Mean SSIM": f"{result.ssim_mean:.3f}",
            "Lowest SSIM": f"{result.ssim_min:.3f}",
            "PSNR": _number(result.psnr_mean, ".1f"),
            "Most levels moved": str(result.linf_max),
        }


def surrogate_rows(run: Run) -> Iterator[Cells]:
    for fit in run.surrogate_fits:
        good = "n/a" if fit.accuracy is None else "yes" if fit.is_good else "no"
        chosen = {"On the chosen classes": _number(fit.chosen_accuracy, ".1%")}
        yield {
            "Surrogate": fit.surrogate,
            "How it was fitted": FIT_METHODS[fit.method],
            "Accuracy": _number(fit.accuracy, ".1%"),
            "Held-out images": f"{fit.images:,}",
            "Good enough": good,
        } | (chosen if run.has_chosen_classes else {})


def _share(rate: float | None, images: int) -> str:
    if rate is None:
        return "n/a"
    return f"{rate:.1%} ({span(wilson_interval(round(rate * images), images))})"


def _number(value: float | None, layout: str) -> str:
    return "n/a" if value is None else format(value, layout)
