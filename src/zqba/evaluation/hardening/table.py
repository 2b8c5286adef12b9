"""The tests of a model before and after hardening, under attackers who know more and more."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch

from zqba.core.images import Picture
from zqba.core.resuming import Arrays, Journal
from zqba.data import Images, Stream
from zqba.data.streaming import SHARDS_WITH_MODEL
from zqba.evaluation.adversary import Adversary
from zqba.models.hardening import HardeningTest
from zqba.models.outputs.classes import OutputsByLabel
from zqba.models.target import Target


class Attackers(NamedTuple):
    """The attacks of one test, on the model as it was and as it is."""

    before: Sequence[Adversary]
    after: Sequence[Adversary]


def before_and_after(
    old: Target,
    new: Target,
    outputs: OutputsByLabel,
    tests: Mapping[str, Attackers],
    images: Images,
    journal: Journal,
    *,
    progress: bool,
) -> list[HardeningTest]:
    """Counts an image as right in a test only if it is right when clean and under each attack."""
    adversaries = dict.fromkeys(a for both in tests.values() for side in both for a in side)

    def judge(pictures: Sequence[Picture]) -> Arrays:
        attacked = {each: each.perturb(pictures).pictures for each in adversaries}

        def withstands(target: Target, attacks: Sequence[Adversary]) -> np.ndarray:
            labels = target.answers(pictures, outputs)
            versions = pictures, *(attacked[each] for each in attacks)
            return torch.stack([target.score(v, labels).correct for v in versions]).all(0).numpy()

        return {
            test: np.stack([withstands(old, before), withstands(new, after)], axis=1)
            for test, (before, after) in tests.items()
        }

    stream = Stream(images, "Testing", progress=progress, sizes=SHARDS_WITH_MODEL)
    # The new model's weights are in the key, since a training may end in other bytes elsewhere.
    chunks = [
        journal.cached(f"tests {new.identity.digest} {chunk.key}", chunk.compute)
        for chunk in stream.map(judge)
    ]
    return [
        HardeningTest(test, *np.concatenate([c[test] for c in chunks]).mean(axis=0).tolist())
        for test in tests
    ]
