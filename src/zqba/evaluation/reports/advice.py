"""What would help: the next steps that follow from a run's figures."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from zqba.evaluation.reports.conclusions import FRAGILE
from zqba.evaluation.reports.findings import Findings
from zqba.evaluation.reports.overview import defence_cost
from zqba.evaluation.results.hardening import hardenings
from zqba.evaluation.results.run import Run

WIDE_INTERVAL = 0.2


class Advice(NamedTuple):
    text: str
    command: str | None = None


def advice_for(run: Run, findings: Mapping[str, Findings]) -> Iterator[Advice]:
    plain = [found for found in findings.values() if not found.strongest.defence]
    harmed = [found for found in plain if (found.leading.success_rate or 0) > FRAGILE]
    if harmed:
        names = " and ".join(found.target for found in harmed)
        is_repeat = all(found.target in hardenings(run) for found in harmed)
        again = " again, on more images" if is_repeat else ""
        yield Advice(
            f"Harden {names}{again}. That trains a model further on attacked images, so give it "
            "your training images, not these. Then evaluate the new file on these, and compare the "
            "two runs.",
            "zqba harden IMAGES --model MODEL -o FILE",
        )
    if harmed and len(plain) == len(findings):
        yield Advice(
            "If you cannot retrain, measure a defence that alters each image first. Add this to "
            "the command, and zqba adapts its strongest attack to it.",
            "--defence jpeg:75",
        )
    yield from _measured_defences(findings)
    for found in plain:
        yield from _causes(found)
    if harmed and "min_jod" not in run.settings["attacks"][0]:
        yield Advice(
            "If people look at these images, so that only an unnoticed change is a threat, "
            "measure that too.",
            "--budget invisible",
        )
    intervals = [worst.accuracy_interval for worst in run.worst_case]
    if (widest := max((high - low for low, high in intervals), default=0)) > WIDE_INTERVAL:
        yield Advice(
            f"Test more images. The worst case's interval is {100 * widest:.0f} points wide, and "
            "four times as many images would halve it."
        )
    if run.results[0].metric == "agreement":
        yield Advice(
            "Add labels. They make the attack stronger, and gates and hardening need them."
        )
    else:
        yield Advice(
            "Decide how low a worst-case accuracy you accept, and have CI hold each release to it.",
            "zqba report RUN --fail-under ACCURACY",
        )


def _measured_defences(findings: Mapping[str, Findings]) -> Iterator[Advice]:
    for found in findings.values():
        if (defence := found.strongest.defence) and found.worst_case:
            without = findings[found.target.removesuffix(f" + {defence}")].leading
            yield Advice(
                f"Behind {defence}, the worst case of {without.target} goes from "
                f"{without.accuracy:.1%} to {found.worst_case.accuracy:.1%}, and "
                f"{defence_cost(found.strongest)}."
            )


def _causes(found: Findings) -> Iterator[Advice]:
    figures = found.leading
    if (wrong := 1 - figures.clean_accuracy) > figures.clean_accuracy - figures.accuracy:
        yield Advice(
            f"Most mistakes of {found.target} need no attack: it gets {wrong:.1%} of the clean "
            "images wrong. Look at those first, and check their labels."
        )
    noise = max((result.success_rate or 0 for result in found.results if result.control), default=0)
    if noise > FRAGILE:
        yield Advice(
            f"Even a meaningless pattern flips {noise:.1%} of the answers of {found.target}, so a "
            "noisy camera might too. Add noise to the augmentation in its training."
        )
