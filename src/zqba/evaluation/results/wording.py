"""The results as words and formatted cells, the same in the terminal and on the page."""

from collections.abc import Sequence

from zqba.evaluation.results import Result
from zqba.evaluation.results.worst_case import WorstCase, counts_in_worst_case
from zqba.models.surrogates.fit import SurrogateFit, describe_fits

OVER_BUDGET = "ignores the budget"
WHITE_BOX = "white-box"
SHARED_WEIGHTS = "shared weights"
NOTES = {
    OVER_BUDGET: "these images may change by more than the budget allows.",
    WHITE_BOX: "the attack was prepared on this target's own weights, so it is not a transfer.",
    SHARED_WEIGHTS: "the target began from the same weights as a surrogate. Anyone can download "
    "public weights, so that threat is real, but it is an easier one than an unrelated model.",
}
WORST_CASE = {
    "accuracy": "The worst case counts an image only if it is right when clean and under every "
    "zero-query attack within the budget.",
    "agreement": "The worst case counts an image only if no zero-query attack within the budget "
    "changed its prediction.",
}
WEAK_TEST = (
    "The strongest attack, refined, was not run, so the real worst case may be far lower. Leave "
    "--attack out to run it."
)
NO_FINDING = (
    "No attack beat the controls, so this run says little. Give --surrogate a model trained on "
    "images like these, and learn a bank on them with `zqba bank --maps learned`."
)


def by_target(results: Sequence[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result.target, []).append(result)
    return groups


def headline(worst: WorstCase) -> str:
    low, high = worst.accuracy_interval
    figure = f"worst-case {worst.metric} {worst.accuracy:.1%} (95% CI {100 * low:.1f}-{high:.1%})"
    if worst.metric == "agreement":
        return f"{worst.target}: {figure} with its clean predictions"
    return f"{worst.target}: {figure}, from {worst.clean_accuracy:.1%} on clean images"


def title(result: Result) -> str:
    images = f"{result.images:,} image{'s' * (result.images != 1)}"
    clean = f"clean accuracy {result.clean_accuracy:.1%} on {images}"
    if result.metric == "agreement":
        clean = f"agreement with its clean predictions on {images} without labels"
    return f"{result.target}: {clean}" + (f"; {defence_cost(result)}" if result.defence else "")


def defence_cost(result: Result) -> str:
    cost = 100 * (result.defence_cost or 0)
    if result.metric == "agreement":
        return f"the defence changes {cost:.1f}% of the clean predictions"
    return f"the defence {'gains' if cost < 0 else 'costs'} {abs(cost):.1f} points on clean images"


def attack_name(result: Result) -> str:
    return " ".join([result.attack, *(f"({mark})" for mark in marks(result))])


def rows(results: Sequence[Result]) -> list[dict[str, str]]:
    return list(map(cells, results))


def cells(result: Result) -> dict[str, str]:
    low, high = result.success_interval
    rate = result.success_rate
    return {
        "Attack": attack_name(result),
        result.metric.capitalize(): f"{result.accuracy:.1%}",
        "Success": "n/a" if rate is None else f"{rate:.1%}",
        "95% CI": f"{100 * low:.1f}-{high:.1%}",
        "Min SSIM": f"{result.ssim_min:.3f}",
        "PSNR": "n/a" if result.psnr_mean is None else f"{result.psnr_mean:.1f}",
        "Queries": f"{result.queries:,}",
    }


def notes(results: Sequence[Result], fits: Sequence[SurrogateFit]) -> list[str]:
    used = {mark for result in results for mark in marks(result)}
    unchanged = "predictions" if results[0].metric == "agreement" else "correct predictions"
    relatives = {r.target: r.shares_weights_with for r in results if r.shares_weights_with}
    return [
        *[WORST_CASE[results[0].metric]] * any(map(counts_in_worst_case, results)),
        f"Success is the share of {unchanged} that the attack flipped. PSNR is in dB.",
        *(f"{mark.capitalize()}: {note}" for mark, note in NOTES.items() if mark in used),
        *(f"{name} shares weights with {' and '.join(kin)}." for name, kin in relatives.items()),
        *([describe_fits(fits)] if fits else []),
        *[NO_FINDING] * _controls_win(results),
    ]


def _controls_win(results: Sequence[Result]) -> bool:
    """Whether no attack within the budget did more to any target than a control did."""

    def best(group: Sequence[Result], *, control: bool) -> float | None:
        rates = [r.success_rate or 0 for r in group if r.control == control and r.keeps_budget]
        return max(rates, default=None)

    pairs = ((best(g, control=False), best(g, control=True)) for g in by_target(results).values())
    return all(
        attack is not None and control is not None and attack <= control
        for attack, control in pairs
    )


def marks(result: Result) -> list[str]:
    applies = {
        "control": result.control,
        OVER_BUDGET: not result.keeps_budget,
        WHITE_BOX: result.white_box,
        SHARED_WEIGHTS: bool(result.shares_weights_with),
    }
    return [mark for mark, true in applies.items() if true]
