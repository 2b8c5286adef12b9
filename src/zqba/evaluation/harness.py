"""The work of `evaluate` on one chunk of images: attack them, and score each target on them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from zqba.core.images import Picture
from zqba.core.resuming import Arrays, prefixed
from zqba.data import Images
from zqba.data.streaming import SHARDS_WITH_QUERIES, ShardSizes, shards_on
from zqba.evaluation.adversary import Adversary
from zqba.evaluation.attack_cache import AttackCache
from zqba.evaluation.checks.sample import Sample
from zqba.evaluation.illustrator import Illustrator
from zqba.evaluation.results.reservoir import Reservoir
from zqba.evaluation.score_columns import answer_column, score_columns
from zqba.evaluation.visibility_sample import VisibilitySample
from zqba.models.identity import Identity
from zqba.models.outputs.classes import OutputsByLabel
from zqba.models.runner import Scored
from zqba.models.target import Target, undefended_targets

Targets = Mapping[Target, OutputsByLabel]


@dataclass(frozen=True, eq=False)
class Experiment:
    """One attack on one target, which becomes one row of the results."""

    adversary: Adversary
    target: Target
    swept: bool = False  # Whether it repeats another experiment at one of a sweep's floors.


class Harness:
    """Attacks a chunk of images, and scores every target on it.

    It writes nothing, so it can run here or on a Ray worker, on the chunks in any order. The
    experiments of one adversary are next to each other, and share its attacked images.
    """

    def __init__(
        self,
        targets: Targets,
        experiments: Sequence[Experiment],
        sample: VisibilitySample,
        *,
        cache: AttackCache | None = None,
        omit_pictures: bool = False,
    ) -> None:
        self.targets, self.experiments, self.visibility_sample = targets, experiments, sample
        self.targets_by_adversary: dict[Adversary, list[Target]] = defaultdict(list)
        for experiment in experiments:
            self.targets_by_adversary[experiment.adversary].append(experiment.target)
        criterion = experiments[0].adversary.config.criterion
        self._criteria = {t: t.decision.criterion(criterion, targets[t]) for t in targets}
        self._perturb = cache.perturb if cache else Adversary.perturb
        self._reservoir = None if omit_pictures else Reservoir()

    def __call__(self, pictures: Sequence[Picture]) -> Arrays:
        """Returns each experiment's columns under its number, and the "pictures" of failures."""
        clean_scores = {target: self._score_clean(target, pictures) for target in self.targets}
        illustrator = Illustrator(pictures, self._reservoir)
        for clean in clean_scores.values():
            illustrator.draw_clean(~clean.correct)
        outcome: Arrays = {}
        previous = None
        for number, experiment in enumerate(self.experiments):
            adversary, target = experiment.adversary, experiment.target
            clean, criterion = clean_scores[target], self._criteria[target]
            if adversary.attack.needs_queries:
                attacked, measures = adversary.query(pictures, target, clean, criterion)
            elif adversary is not previous:
                attacked, measures = self._perturb(adversary, pictures)
            if "jod" not in measures:  # The budget has not measured it on every image.
                measures["jod"] = self.visibility_sample.jods(pictures, attacked)
            previous = adversary
            scored = target.score(attacked, clean.labels, criterion)
            scored = scored._replace(correct=criterion.withstood(clean.correct, scored.correct))

            columns = measures | score_columns(target.decision, clean, scored)
            if self.targets[target]:
                columns |= answer_column("label", clean.labels)
            if not experiment.swept:
                flipped = clean.correct & ~scored.correct
                illustrator.draw_changes(number, flipped, attacked, measures["linf"])
            outcome |= prefixed(number, columns)
        return outcome | prefixed("pictures", illustrator.finish())

    @property
    def identities(self) -> list[Identity]:
        held = [each for adversary in self.targets_by_adversary for each in adversary.identities]
        return [target.identity for target in self.targets] + held

    @property
    def shard_sizes(self) -> ShardSizes:
        adversaries = self.targets_by_adversary
        if any(adversary.attack.needs_queries for adversary in adversaries):
            return SHARDS_WITH_QUERIES
        # Not the targets' device, so that a cache serves a run on any target.
        sizes = (shards_on(adversary.config.device) for adversary in adversaries)
        return max(sizes, key=lambda each: each.scale)

    def record(self, images: Images) -> dict[str, Any]:
        """Describes the targets and attacks, to tell whether a stopped run had the same ones.

        A target's answers count too, since a server or a plain function may show nothing else.
        """
        targets = [
            target.record()
            | {"classes": target.model.classes}
            | {"answers": Sample(target, images, {}).logits.topk(2).indices.tolist()}
            for target in undefended_targets(self.targets)
        ]
        return {"target": targets, "attacks": [each.record() for each in self.targets_by_adversary]}

    def _score_clean(self, target: Target, pictures: Sequence[Picture]) -> Scored:
        labels = target.answers(pictures, self.targets[target])
        return target.score(pictures, labels, self._criteria[target].when_clean)
