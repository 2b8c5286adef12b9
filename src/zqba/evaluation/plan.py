"""All the rounds of an evaluation, played on one chunk of images."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from zqba.attacks import QueryAttack
from zqba.datasets.streaming import FEW_PASSES, MANY_QUERIES, ShardSizes
from zqba.evaluation.rounds import Round, Truths, strips_in
from zqba.images import Picture
from zqba.journal import Arrays, part, prefixed
from zqba.models.classes import OutputsByLabel
from zqba.models.identity import Identity
from zqba.models.target import Target
from zqba.results.gallery import drawn

Targets = Mapping[Target, OutputsByLabel]


class Plan:
    def __init__(self, targets: Targets, rounds: Sequence[Round]) -> None:
        self.targets, self.rounds = targets, rounds
        # The gallery's draw among the chunks met so far. What loses here cannot win among all.
        self._shown: dict[Round, dict[Target, list[str]]] = defaultdict(lambda: defaultdict(list))

    @property
    def identities(self) -> list[Identity]:
        held = [identity for played in self.rounds for identity in played.crafter.identities]
        return [target.identity for target in self.targets] + held

    @property
    def shard_sizes(self) -> ShardSizes:
        queries = any(isinstance(played.crafter.attack, QueryAttack) for played in self.rounds)
        return MANY_QUERIES if queries else FEW_PASSES

    def __call__(self, pictures: Sequence[Picture]) -> Arrays:
        """Under the number of each round, and within it of each target: the rows' columns."""
        truths = {target: self._truths(target, pictures) for target in self.targets}
        outcome: Arrays = {}
        for number, played in enumerate(self.rounds):
            shown = self._shown[played]
            found = played.play(pictures, truths, shown)
            for place, target in enumerate(played.targets):
                shown[target] = drawn([*shown[target], *strips_in(part(place, found))])
            outcome |= prefixed(number, found)
        return outcome

    def _truths(self, target: Target, pictures: Sequence[Picture]) -> Truths:
        clean = target.predict(pictures)
        outputs = self.targets[target]
        return Truths(np.array([outputs[p.label] for p in pictures]) if outputs else None, clean)
