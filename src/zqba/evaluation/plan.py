"""All the rounds of an evaluation, played on one chunk of images."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch

from zqba.attacks import QueryAttack
from zqba.core.images import Picture
from zqba.core.resuming import Arrays, part, prefixed
from zqba.data.streaming import FEW_PASSES, MANY_QUERIES, ShardSizes
from zqba.evaluation.results.gallery import drawn
from zqba.evaluation.rounds import Round, Truths, strips_in
from zqba.models.identity import Identity
from zqba.models.outputs.classes import OutputsByLabel
from zqba.models.target import Target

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
        outputs = self.targets[target]
        labels = torch.tensor([outputs[p.label] for p in pictures]) if outputs else None
        clean = target.score(pictures, labels)
        return Truths(None if labels is None else labels.numpy(), clean.predictions.numpy())
