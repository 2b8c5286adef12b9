"""A run or a comparison as sentences and tables, the same in a terminal, a notebook and a page."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from zqba.evaluation.reports import hardening_tables, label_tables, visibility
from zqba.evaluation.reports.label_tables import LabelSummary
from zqba.evaluation.results import TAG_NOTES, Result, by_target, tags_of
from zqba.evaluation.results.by_label import label_scores
from zqba.evaluation.results.comparison import Comparison
from zqba.evaluation.results.run import Run, swept_floor
from zqba.evaluation.results.worst_case import CLEAN, WorstCase
from zqba.models.surrogates.fit import describe_fits

Cells = dict[str, str]  # One row of a table, by the columns' headings.

WORST_CASE_NOTES = {
    "accuracy": "The worst case counts an image only if it is right when clean and under every "
    "zero-query attack within the budget.",
    "agreement": "The worst case counts an image only if no zero-query attack within the budget "
    "changed its prediction.",
}


class Overview(NamedTuple):
    headlines: Sequence[str]
    warnings: Sequence[str]
    tables: dict[str, list[Cells]]  # By their titles.
    notes: Sequence[str]


def run_overview(run: Run) -> Overview:
    tables, by_label = {}, label_summaries(run)
    for target, results in by_target(run.results).items():
        tables[title(results[0])] = result_rows(results)
        if summary := by_label.get(target):
            tables[summary.title] = summary.rows()
        if curves := sweep_curves(run, target):
            tables[f"{target}: {results[0].metric} by {swept_measure(run)} floor"] = [
                {"Attack": attack} | {f"{floor:g}": f"{r.accuracy:.1%}" for floor, r in points}
                for attack, points in curves.items()
            ]
    headlines = [headline(run, worst) for worst in run.worst_case]
    headlines += (summary.headline() for summary in by_label.values())
    fits = [describe_fits(run.surrogate_fits)] if run.surrogate_fits else []
    every_note = [*notes(run, by_label), *visibility.notes(run), *fits]
    every_note += hardening_tables.notes(run)
    return Overview(headlines, run.doubts, tables | hardening_tables.tables(run), every_note)


def label_summaries(run: Run) -> dict[str, LabelSummary]:
    return {target: LabelSummary(scores) for target, scores in label_scores(run).items()}


def comparison_overview(comparison: Comparison) -> Overview:
    tables: dict[str, list[Cells]] = {}
    has_labels = comparison.runs[0].results[0].metric == "accuracy"
    for difference in comparison.differences:
        first, second = difference.accuracies
        verdict = "no verdict" if comparison.obstacles else "could be chance"
        if difference.significant:
            verdict = f"{'B' if second > first else 'A'} is better"
        row = {
            "Attack": difference.attack,
            "A": f"{first:.1%}",
            "B": f"{second:.1%}",
            "B - A": f"{100 * (second - first):+.1f}",
            f"Only A, B {'right' if has_labels else 'unchanged'}": "{:,}, {:,}".format(
                *difference.only_right_in
            ),
            "p": f"{difference.p_value:.2g}",
            "Difference": verdict,
        }
        heading = "A: {}, B: {}".format(*difference.targets) + threat(comparison.runs[0])
        tables.setdefault(heading, []).append(row)
    errors, doubts, every_note = list[str](), dict[str, list[str]](), list(comparison.notes)
    for side, run in zip("AB", comparison.runs, strict=True):
        errors += (f"{side}, {summary.headline()}" for summary in label_summaries(run).values())
        for doubt in run.doubts:
            doubts.setdefault(doubt, []).append(side)
        # A hardened copy may have the name of its original, so these say which run they are from.
        tables |= {f"{side}, {title}": rows for title, rows in hardening_tables.tables(run).items()}
        every_note += (f"{side}: {note}" for note in hardening_tables.notes(run))
    warnings = [f"{' and '.join(sides)}: {doubt}" for doubt, sides in doubts.items()]
    return Overview(errors, warnings, tables, every_note)


def headline(run: Run, worst: WorstCase) -> str:
    interval = _interval(*worst.accuracy_interval)
    figure = f"worst-case {worst.metric} {worst.accuracy:.1%} (95% CI {interval}){threat(run)}"
    if worst.metric == "agreement":
        return f"{worst.target}: {figure} with its clean predictions"
    return f"{worst.target}: {figure}, from {worst.clean_accuracy:.1%} on clean images"


def threat(run: Run) -> str:
    """Returns the words that follow an accuracy to say which classes it is about, if not all."""
    sources, goal = run.settings.get("from_classes"), run.settings.get("toward")
    words = f" on images of {' and '.join(sources)}" if sources else ""
    return words if goal is None else f"{words} against attacks toward {goal}"


def where(attack: str) -> str:
    """Returns the words that follow an accuracy to say under which attack it was measured."""
    special = {WorstCase.attack: "in the worst case", CLEAN: "on clean images"}
    return special.get(attack, f"under {attack}")


def title(result: Result) -> str:
    """Returns the title of a target's table, given any of its results."""
    images = "1 image" if result.images == 1 else f"{result.images:,} images"
    clean = f"clean accuracy {result.clean_accuracy:.1%} on {images}"
    if result.metric == "agreement":
        clean = f"agreement with its clean predictions on {images} without labels"
    return f"{result.target}: {clean}" + (f"; {defence_cost(result)}" if result.defence else "")


def defence_cost(result: Result) -> str:
    cost = 100 * (result.defence_cost or 0)
    if result.metric == "agreement":
        return f"the defence changes {cost:.1f}% of the clean predictions"
    return f"the defence {'gains' if cost < 0 else 'costs'} {abs(cost):.1f} points on clean images"


def tagged_attack(result: Result) -> str:
    return " ".join([result.attack, *(f"({tag})" for tag in tags_of(result))])


def result_rows(results: Sequence[Result]) -> list[Cells]:
    has_queries = any(result.queries for result in results)
    return [
        {
            "Attack": tagged_attack(result),
            result.metric.capitalize(): f"{result.accuracy:.1%}",
            "Success": "n/a" if result.success_rate is None else f"{result.success_rate:.1%}",
            "95% CI": _interval(*result.success_interval),
            "Min SSIM": f"{result.ssim_min:.3f}",
            "PSNR": "n/a" if result.psnr_mean is None else f"{result.psnr_mean:.1f}",
            "JOD": "n/a" if result.jod_mean is None else f"{result.jod_mean:.2f}",
        }
        | ({"Queries": f"{result.queries:,}"} if has_queries else {})
        for result in results
    ]


def swept_measure(run: Run) -> str:
    return swept_floor(run).removeprefix("min_").upper()


def sweep_curves(run: Run, target: str) -> dict[str, list[tuple[float, Result]]]:
    """Returns each attack's SSIM floors, with the target's result at each."""
    curves: dict[str, list[tuple[float, Result]]] = {}
    for floor, results in run.sweep.items():
        for result in by_target(results).get(target, ()):
            curves.setdefault(tagged_attack(result), []).append((floor, result))
    return curves


def notes(run: Run, by_label: Mapping[str, LabelSummary]) -> Iterator[str]:
    """Yields the sentences that explain a run's tables."""
    metric = run.results[0].metric
    if (goal := run.settings.get("toward")) is not None:
        yield (
            f"An image counts as flipped only if the target then answers {goal}, whose own images "
            "are left out. Accuracy counts those that are right when clean and are not flipped. "
            "The worst case takes every zero-query attack within the budget together."
        )
    elif run.worst_case:
        yield WORST_CASE_NOTES[metric]
    predictions = "predictions" if metric == "agreement" else "correct predictions"
    yield f"Success is the share of {predictions} that the attack flipped. PSNR is in dB."
    yield from label_tables.notes(list(by_label.values()), run.has_chosen_classes)
    used = {tag for result in run.results for tag in tags_of(result)}
    yield from (f"{tag.capitalize()}: {note}" for tag, note in TAG_NOTES.items() if tag in used)
    related = {r.target: r.shares_weights_with for r in run.results if r.shares_weights_with}
    for target, surrogates in related.items():
        yield f"{target} shares weights with {' and '.join(surrogates)}."
    if all(map(_controls_win, by_target(run.results).values())):
        yield (
            "No attack beat the controls, so this run says little. Give --surrogate a model "
            "trained on images like these, and learn a bank on them with `zqba bank --maps "
            "learned`."
        )


def span(interval: tuple[float, float]) -> str:
    return "{:.1%} to {:.1%}".format(*interval)


def _interval(low: float, high: float) -> str:
    return f"{100 * low:.1f}-{high:.1%}"


def _controls_win(results: Sequence[Result]) -> bool:
    """Tells whether a control flipped as many images as any real attack within the budget."""
    attacks = [r.success_rate or 0 for r in results if r.keeps_budget and not r.control]
    controls = [r.success_rate or 0 for r in results if r.keeps_budget and r.control]
    return bool(attacks and controls) and max(attacks) <= max(controls)
