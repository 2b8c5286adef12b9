"""The tests of a model before and after hardening, under attackers who know more and more."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from zqba.core import defaults
from zqba.core.images import Picture
from zqba.core.resuming import Arrays
from zqba.data import Images, Stream
from zqba.data.streaming import shards_on
from zqba.evaluation.adversary import Adversary
from zqba.evaluation.hardening.task import HardeningTask, Surrogates
from zqba.models.hardening import HardeningTest
from zqba.models.model import Model
from zqba.models.runner import Runner
from zqba.models.surrogates.fit import doubt_about
from zqba.models.target import Target

LEAST_RIVAL_SHARE = 0.75  # Of the original's clean accuracy.
CAVEATS = (
    "Hardening defends against transfer only: changes that were prepared on other models. Someone "
    "who has the hardened weights, or who can query them, may still succeed.",
    "If the old model was trained on the held-out images, both columns are too high.",
)


def before_and_after(
    task: HardeningTask, hardened: Model, images: Images, unseen: Surrogates, rival: Surrogates
) -> list[HardeningTest]:
    """Counts an image as right in a test only if it is right when clean and under each attack."""
    old, new = task.original, Target(hardened, task.sample, task.runtime)
    usual = [task.refined(unseen, defaults.AUTO_PASSES // len(unseen))]
    usual += task.adversaries("learned", "noise", "checkerboard")
    by_rival = [task.refined(rival)]
    by_old, by_new = ([task.refined(task.as_surrogate(each))] for each in (old.model, hardened))
    tests: dict[str, tuple[list[Adversary], list[Adversary]]] = {
        "Clean": ([], []),
        "Unseen surrogates": (usual, usual),
        "A surrogate hardened in the same way": (by_rival, by_rival),
        "The old model as the surrogate": (by_old, by_old),
        "White box": (by_old, by_new),
    }

    def judge(pictures: Sequence[Picture]) -> Arrays:
        attacked = {a: a.perturb(pictures).pictures for a in usual + by_rival + by_old + by_new}

        @cache  # The tests share the clean images, and some attacks.
        def correct(target: Target, adversary: Adversary | None) -> np.ndarray:
            return _correct(task, target, attacked[adversary] if adversary else pictures)

        def withstands(target: Target, adversaries: list[Adversary]) -> np.ndarray:
            return np.asarray(np.all([correct(target, a) for a in (None, *adversaries)], axis=0))

        return {
            test: np.stack([withstands(old, before), withstands(new, after)], axis=1)
            for test, (before, after) in tests.items()
        }

    stream = Stream(
        images, "Testing", progress=task.progress, sizes=shards_on(task.original.device)
    )
    # The new weights are in the key, since a training may end in other bytes on another machine.
    chunks = [
        task.journal.cached(f"tests {new.identity.digest} {chunk.key}", chunk.compute)
        for chunk in stream.map(judge)
    ]
    return [
        HardeningTest(test, *np.concatenate([c[test] for c in chunks]).mean(axis=0).tolist())
        for test in tests
    ]


def caveats(
    task: HardeningTask, images: Images, unseen: Surrogates, rival: Surrogates
) -> Iterator[str]:
    """Says what the table does not show. A surrogate that fits poorly makes any model look safe."""
    yield from CAVEATS
    if doubt := doubt_about([objective.fit for objective in unseen.values() if objective.fit]):
        yield doubt
    original, rivals = (
        np.concatenate([_correct(task, model, pictures) for pictures in Stream(images)]).mean()
        for model in (task.original, *rival)
    )
    if rivals < LEAST_RIVAL_SHARE * original:
        yield (
            f"The hardened surrogate is right on only {rivals:.0%} of the clean images, so its row "
            "shows little."
        )


def _correct(task: HardeningTask, model: Runner, pictures: Sequence[Picture]) -> np.ndarray:
    return model.score(pictures, model.answers(pictures, task.outputs)).correct.numpy()
