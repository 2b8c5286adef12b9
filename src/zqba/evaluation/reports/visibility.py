"""Saying how visible a run's changes are, in words that people know."""

from collections.abc import Iterator
from statistics import NormalDist

from zqba.evaluation.results import Result
from zqba.evaluation.results.run import Run

WORST_QUALITY, BEST_QUALITY = 5, 100  # These also stand for all that lies beyond them.
HARD_TO_SEE, SEEN_ON_A_CLOSE_LOOK = 9.7, 9.0  # The lowest mean JOD of each.
# By JOD's definition, three people in four prefer the original where the score is 1 lower.
DEVIATIONS_PER_JOD = NormalDist().inv_cdf(0.75)


def answer(result: Result) -> str:
    """Says whether a person could see an attack's change."""
    if (jod := result.jod_mean) is None:
        return "This run did not measure that, so judge by its pictures."
    plainly = "On a close look, beside the original." if jod >= SEEN_ON_A_CLOSE_LOOK else "Yes."
    share = NormalDist().cdf((10 - jod) * DEVIATIONS_PER_JOD)
    return (
        f"{'Hardly.' if jod >= HARD_TO_SEE else plainly} A model of human vision predicts that "
        f"{100 * share:.0f} people in 100 would prefer the original to an image that "
        f"{result.attack} changed, where 50 would by guessing."
    )


def notes(run: Run) -> Iterator[str]:
    if not (measured := run.results[0].jod_images):
        return
    sample = "all the images" if measured == run.results[0].images else f"a sample of {measured:,}"
    yield (
        f"JOD says how visible the change is, as the mean over {sample}: at 10 there is no "
        "difference, and at 9 three people in four prefer the original."
    )
    by_attack = {result.attack: result for result in reversed(run.results)}
    yield from filter(None, map(sentence, reversed(by_attack.values())))


def sentence(result: Result) -> str | None:
    if (quality := result.jpeg_quality) is None:
        return None
    degree = {WORST_QUALITY: "at least as", BEST_QUALITY: "at most as"}.get(quality, "about as")
    return (
        f"The change by {result.attack} is {degree} visible as saving such an image as a JPEG of "
        f"quality {quality} (mean JOD {result.jod_mean:.2f}, lowest {result.jod_min:.2f})."
    )
