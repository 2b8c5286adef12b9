"""Telling the user how long a job will take, from a brief trial on a few of its images."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from zqba.attacks import ATTACKS
from zqba.core.images import LARGEST_THUMBNAIL
from zqba.core.progress import say
from zqba.data import Images, readable_pictures, usual_side
from zqba.evaluation.adversary import Adversary
from zqba.models.target import Target

TRIAL_PHOTOS, TRIAL_THUMBNAILS = 4, 32
# A GPU gets more, up to these limits. So few would leave it idle, and overstate the time.
MOST_TRIAL_SCALE, MOST_TRIAL_PIXELS = 16, 2**24
QUICK_LOOK = 100  # So many images give an accuracy to within 10 points.


def announce_duration(plan: Mapping[Adversary, Sequence[Target]], images: Images) -> None:
    """Says how long a job will take, if it runs surrogates, which are what makes a job slow."""
    if not any(adversary.config.surrogates for adversary in plan):
        return
    seconds = _seconds_per_image(plan, images)
    fewer = QUICK_LOOK if len(images) >= 2 * QUICK_LOOK else math.ceil(len(images) / 4)
    whole, shortened = in_words(seconds * len(images)), in_words(seconds * fewer)
    estimate = f"This will take about {whole} for {len(images):,} image{'s' * (len(images) != 1)}"
    if any(target.model.remote for targets in plan.values() for target in targets):
        estimate += ", plus the time that the server takes"
    if shortened == whole:
        say(f"{estimate}. Use --limit to attack fewer.")
    else:
        say(f"{estimate}. With --limit {fewer} it would take about {shortened}.")


def in_words(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"


def _trial_size(adversaries: Iterable[Adversary], side: int) -> int:
    count = TRIAL_THUMBNAILS if side <= LARGEST_THUMBNAIL else TRIAL_PHOTOS
    # Under a costly limit, the CPU's fit takes most of the time on any device.
    if all(
        each.config.device.type == "cpu" or each.config.budget.is_costly for each in adversaries
    ):
        return count
    return max(count, min(MOST_TRIAL_SCALE * count, MOST_TRIAL_PIXELS // side**2))


def _seconds_per_image(plan: Mapping[Adversary, Sequence[Target]], images: Images) -> float:
    pictures = list(readable_pictures(images.sample(_trial_size(plan, usual_side(images)))))
    if not pictures:
        return 0

    def timed(work: Callable[..., object]) -> float:
        work(pictures[:1])  # A first call also compiles and allocates.
        started = time.perf_counter()
        work(pictures)
        return (time.perf_counter() - started) / len(pictures)

    scoring = {
        target: 0 if target.model.remote else timed(partial(target.score, labels=None))
        for target in set().union(*plan.values())
    }
    noise = Adversary(ATTACKS["noise"], next(iter(plan)).config).with_config(surrogates={})
    fitting, total = timed(noise.perturb), sum(scoring.values())
    step_times: dict[object, float] = {}  # A sweep's adversaries all take as long as each other.
    for adversary, targets in plan.items():
        config, once = adversary.config, fitting + sum(scoring[target] for target in targets)
        total += once * (config.queries or 1) if adversary.attack.needs_queries else once
        if config.surrogates:
            if (models := (*config.surrogates, *config.defences)) not in step_times:
                step_times[models] = max(timed(adversary.with_config(steps=1).perturb) - fitting, 0)
            total += config.steps * step_times[models]
    return total
