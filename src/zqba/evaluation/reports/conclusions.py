"""The answer that a report opens with, in plain sentences."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from zqba.core.errors import InputError
from zqba.evaluation.reports.findings import Findings
from zqba.evaluation.reports.overview import defence_cost, span, tagged_attack, threat, where
from zqba.evaluation.results import Result, gate
from zqba.evaluation.results.comparison import Comparison, Difference
from zqba.evaluation.results.worst_case import (
    CLEAN,
    counts_in_worst_case,
    is_query_attack,
)

Tone = Literal["bad", "unsure", "good"]

# A target is called fragile if the attacks surely flip more than this share of its right answers,
# and is said to withstand them if they surely flip less.
FRAGILE = 0.1
VERDICTS: dict[Tone, str] = {
    "bad": "Do not rely on it where someone gains from fooling it.",
    "unsure": "This run cannot show whether it is safe to ship.",
    "good": "It withstood these attacks, so judge it by its clean accuracy.",
}
NO_PROOF = (
    "These attacks show weaknesses. They cannot prove robustness: a model that withstands them may "
    "fall to another."
)


class Conclusion(NamedTuple):
    subject: str
    tone: Tone
    verdict: str
    sentences: list[str]


def conclude(found: Findings) -> Conclusion:
    low, high = found.leading.success_interval
    tone: Tone = "bad"
    sentences = [*_worst_case(found), *_attacks(found)]
    if found.strongest.defence:
        sentences.append(f"{defence_cost(found.strongest).capitalize()}.")
    if low <= FRAGILE or not found.strongest.keeps_budget:
        reason = _why_unsure(found, high)
        tone = "unsure" if reason else "good"
        sentences += filter(None, [reason])
    return Conclusion(found.target, tone, VERDICTS[tone], sentences)


def conclude_comparison(comparison: Comparison) -> Iterator[Conclusion]:
    """Yields a conclusion for each pair of targets, by the worst case if they share one."""
    for targets in dict.fromkeys(found.targets for found in comparison.differences):
        rows = [found for found in comparison.differences if found.targets == targets]
        leading = next((found for found in rows if found.attack != CLEAN), rows[0])
        shown = [leading, *(r for r in rows if r is not leading and r.attack == CLEAN)]
        shown += (row for row in rows if row.significant and row.drop * leading.drop <= 0)
        sentences = [_difference(comparison, found) for found in dict.fromkeys(shown)]
        tone: Tone = "unsure"
        if comparison.obstacles:
            verdict = f"Neither can be called better, because {comparison.obstacles[0]}."
        elif leading.significant:
            tone, better = ("bad", "A") if leading.drop > 0 else ("good", "B")
            verdict = f"{better} is better {where(leading.attack)}."
        else:
            verdict = f"These images show no real difference {where(leading.attack)}."
        yield Conclusion("A: {}, B: {}".format(*targets), tone, verdict, sentences)


def _worst_case(found: Findings) -> Iterator[str]:
    if not (worst := found.worst_case):
        yield "There is no worst case, since no zero-query attack within the budget was run."
        return
    figure = f"{worst.accuracy:.1%} (95% interval {span(worst.accuracy_interval)})"
    if worst.metric == "agreement":
        yield (
            f"Without labels, it is measured against its own clean predictions. In the worst case "
            f"it keeps {figure} of them."
        )
    else:
        yield (
            f"Its worst-case accuracy{threat(found.run)} is {figure}, down from "
            f"{worst.clean_accuracy:.1%} on clean images."
            if worst.success_rate
            else f"Its worst-case accuracy{threat(found.run)} is {figure}, as on clean images."
        )
    if worst.success_rate and worst.metric == "accuracy":
        yield (
            f"Someone who never queries it can turn {worst.success_rate:.1%} of its right answers "
            f"wrong ({span(worst.success_interval)})."
        )


def _attacks(found: Findings) -> Iterator[str]:
    """Names the most harmful attack, and says why the worst case leaves out any that did more."""
    strongest, most = found.strongest, found.strongest.success_rate or 0
    controls = [result for result in found.results if result.control]
    if strongest.control:
        yield "Only the controls were run, which are meaningless patterns and not attacks."
        return
    if most:
        kind = "zero-query attack" if counts_in_worst_case(strongest) else "attack"
        yield f"The most harmful {kind} is {tagged_attack(strongest)}, which flips {most:.1%}."
    if not controls:
        yield "Noise was not run, so some of the harm may be what any change causes."
    elif most or controls[0].success_rate:
        control, rate = controls[0].attack, controls[0].success_rate or 0
        more = ", so that attack does no better" if rate >= most > 0 else ""
        yield f"A meaningless pattern of the same size ({control}) flips {rate:.1%}{more}."
    for other in found.results:
        is_notable = other is strongest or (other.success_rate or 0) > most
        if is_notable and not counts_in_worst_case(other):
            yield (
                f"The worst case leaves out {other.attack}, which flips "
                f"{other.success_rate or 0:.1%}, because it {_why_left_out(other)}."
            )


def _why_left_out(result: Result) -> str:
    if not result.keeps_budget:
        return "ignores the budget"
    return "queries the model" if is_query_attack(result) else "needs the model's own gradients"


def _why_unsure(found: Findings, most_flipped: float) -> str | None:
    """Returns why the run does not show that the target withstands the attacks, if it does not."""
    if found.leading.metric == "agreement":
        return "A model that always gives one answer would do as well, so add labels."
    if found.run.doubts:
        return "The warning below says why that may be too good."
    try:
        gate.below(found.run, 0, ignore_skipped=True)
    except InputError as no_evidence:
        return str(no_evidence)
    for other in gate.gated_figures(found.run):
        is_beyond = isinstance(other, Result) and other.target == found.target
        if is_beyond and (other.success_rate or 0) > FRAGILE:
            return f"It falls to {other.attack}, so it is safe only from attackers who know less."
    if most_flipped >= FRAGILE:
        return (
            f"With {found.leading.images:,} images, the true share that flips could be as high as "
            f"{most_flipped:.1%}."
        )
    return None


def _difference(comparison: Comparison, found: Difference) -> str:
    (a, b), run = found.accuracies, comparison.runs[0]
    figures = f"{run.results[0].metric.capitalize()} {where(found.attack)}{threat(run)} is {a:.1%}"
    figures += f" for A and {b:.1%} for B"
    if comparison.obstacles or a == b:
        return f"{figures}."
    return f"{figures}, a gap that {'is too large to' if found.significant else 'could'} be chance."
