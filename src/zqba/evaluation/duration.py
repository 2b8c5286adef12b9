"""Telling the user how long a job will take, from a brief trial on a few of its images."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from zqba.attacks import ATTACKS, QueryAttack
from zqba.core.images import LARGEST_THUMBNAIL
from zqba.core.progress import say
from zqba.data import Images, readable_pictures, usual_side
from zqba.evaluation.crafting import Crafter
from zqba.evaluation.rounds import Round
from zqba.models.target import Target

TRIAL_PHOTOS, TRIAL_THUMBNAILS = 4, 32
QUICK_LOOK = 100  # So many images give an accuracy to within 10 points.


def announce_duration(rounds: Sequence[Round], images: Images) -> None:
    """Says nothing unless surrogates run, since only they make a job slow unasked."""
    if not any(played.crafter.config.surrogates for played in rounds):
        return
    seconds = _seconds_per_image(rounds, images)
    served = any(target.model.remote for played in rounds for target in played.targets)
    fewer = QUICK_LOOK if len(images) >= 2 * QUICK_LOOK else math.ceil(len(images) / 4)
    whole, shortened = in_words(seconds * len(images)), in_words(seconds * fewer)
    say(
        f"This will take about {whole} for {len(images):,} image{'s' * (len(images) != 1)}"
        + ", plus the time that the server takes" * served
        + (
            f". With --limit {fewer} it would take about {shortened}."
            if shortened != whole
            else ". Use --limit to attack fewer."
        )
    )


def in_words(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"


def _seconds_per_image(rounds: Sequence[Round], images: Images) -> float:
    count = TRIAL_THUMBNAILS if usual_side(images) <= LARGEST_THUMBNAIL else TRIAL_PHOTOS
    pictures = list(readable_pictures(images.sample(count)))
    if not pictures:
        return 0

    def timed(work: Callable[..., object]) -> float:
        work(pictures[:1])  # A first call also compiles and allocates.
        started = time.perf_counter()
        work(pictures)
        return (time.perf_counter() - started) / len(pictures)

    @cache
    def scoring(target: Target) -> float:
        return 0 if target.model.remote else timed(target.predict)

    config = rounds[0].crafter.config
    fitting = timed(Crafter(ATTACKS["noise"], replace(config, surrogates={})).craft)
    step_times: dict[object, float] = {}
    total = sum(map(scoring, {target for played in rounds for target in played.targets}))
    for played in rounds:
        crafter, config = played.crafter, played.crafter.config
        once = fitting + sum(map(scoring, played.targets))
        total += once * (config.queries or 1) if isinstance(crafter.attack, QueryAttack) else once
        if config.surrogates:
            key = *config.surrogates, *config.defences
            if key not in step_times:
                one_step = replace(crafter, config=replace(config, steps=1)).craft
                step_times[key] = max(timed(one_step) - fitting, 0)
            total += config.steps * step_times[key]
    return total
