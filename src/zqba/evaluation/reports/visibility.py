"""Saying how visible a run's changes are, in words that people know."""

from collections.abc import Iterator

from zqba.evaluation.results import Result
from zqba.evaluation.results.run import Run

WORST_QUALITY, BEST_QUALITY = 5, 100  # These also stand for all that lies beyond them.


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
