"""Running one attack on pictures: propose, fit to the budget, and measure the finished pixels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from zqba.attacks import Attack
from zqba.attacks.config import AttackConfig
from zqba.attacks.oracle import Oracle
from zqba.attacks.protocol import QueryAttack, SurrogateAttack, ZeroQueryAttack
from zqba.budget import Proposal
from zqba.budget.limit import Limit
from zqba.budget.visibility import PERFECT_JOD
from zqba.core.batching import attack_capacity, map_by_size
from zqba.core.criterion import Criterion
from zqba.core.images import Batch, Picture, Size, psnr, resize_pixels, size_of, stack, unstack
from zqba.core.resuming import Arrays
from zqba.core.tensors import Pixels, Raster, Rows
from zqba.models.identity import Identity, share_weights
from zqba.models.runner import Runner, Scored

UNCHANGED = {"ssim": 1.0, "psnr": math.inf, "linf": 0, "queries": 0}
REPORTED = {"min_ssim": "ssim", "max_linf": "linf", "min_jod": "jod"}  # Each limit's measure.


class AttackedPictures(NamedTuple):
    pictures: list[Picture]  # The attacked copies, under the ids and labels of the clean ones.
    # A value for each picture, under each key of `UNCHANGED` and, if the budget bounds it, "jod".
    measures: Arrays


@dataclass(frozen=True, eq=False)
class Adversary:
    """An attack together with all that it may use."""

    attack: Attack
    config: AttackConfig

    def with_config(self, **changes: Any) -> Self:
        return replace(self, config=replace(self.config, **changes))

    def perturb(self, pictures: Sequence[Picture]) -> AttackedPictures:
        """Runs a zero-query attack, which has no way to reach a target."""
        function, everything = self.attack.load(), np.arange(len(pictures))
        if not self.attack.runs_models:
            propose: ZeroQueryAttack = function
            return self._in_batches(pictures, everything, lambda b, _: (propose(b, self.config), 0))
        attack: SurrogateAttack = function
        directions = attack(pictures, self.config)

        def proposal(_: Batch, rows: Rows) -> tuple[Proposal, int]:
            channels_last = torch.stack([directions[row].movedim(0, -1) for row in rows.tolist()])
            return Proposal(channels_last.movedim(-1, 1)), 0

        def capacity(size: Size) -> int:
            device = self.config.budget.fitting_device(len(pictures), size, self.config.device)
            return attack_capacity(size, device)

        return self._in_batches(pictures, everything, proposal, capacity)

    def query(
        self, pictures: Sequence[Picture], target: Runner, clean: Scored, criterion: Criterion
    ) -> AttackedPictures:
        """Runs a query attack. As in the published ones, an image that is wrong is left alone."""
        attack: QueryAttack = self.attack.load()

        def search(batch: Batch, rows: Rows) -> tuple[Pixels, np.ndarray]:
            oracle = Oracle(
                target.logits_of, clean.labels[rows], replace(self.config, criterion=criterion)
            )
            return attack(batch, self.config, oracle), oracle.spent

        right = np.flatnonzero(clean.correct.numpy())
        capacity = partial(attack_capacity, device=target.device)
        return self._in_batches(pictures, right, search, capacity, runs_model=True)

    @property
    def identities(self) -> list[Identity]:
        """Those of the surrogates and the bank, which a Ray worker must have too."""
        banks = [Identity(self.config.bank.digest, None)] if self.config.bank else []
        return [surrogate.identity for surrogate in self.config.surrogates] + banks

    def is_white_box_for(self, target: Runner) -> bool:
        """Whether the attack was prepared on this very network."""
        known = [surrogate.identity for surrogate in self.config.surrogates]
        known += self.config.bank.identities if self.config.bank else []
        return any(map(target.identity.matches, known))

    def surrogates_related_to(self, target: Runner) -> list[str]:
        """Names those that began from the same weights as the target, as far as can be seen."""
        return [s.name for s in self.config.surrogates if share_weights(s.weights, target.weights)]

    def record(self) -> dict[str, Any]:
        """Returns what a run or a manifest stores about this attack."""
        config = self.config
        return {
            "name": self.attack.name,
            "keeps_budget": self.attack.keeps_budget,
            **config.budget.record(),
            "criterion": repr(config.criterion),
            "seed": config.seed,
            "weight": float(config.weight),
            "select": config.select,
            "queries": config.queries if self.attack.needs_queries else 0,
            "bank": config.bank and config.bank.record(),
            "surrogates": [
                surrogate.record() | {"fit": objective.fit and asdict(objective.fit)}
                for surrogate, objective in config.surrogates.items()
            ],
            "defences": list(map(str, config.defences)),
            "steps": config.steps if config.surrogates else 0,
        }

    def _in_batches(
        self,
        pictures: Sequence[Picture],
        chosen: Rows,
        attack: Callable[[Batch, Rows], tuple[Proposal | Pixels, Any]],
        capacity: Callable[[Size], int] = attack_capacity,
        *,
        runs_model: bool = False,
    ) -> AttackedPictures:
        """Attacks the `chosen` pictures. `attack` also returns the queries that it made."""
        measures = {name: np.full(len(pictures), value) for name, value in UNCHANGED.items()}
        if self.config.budget.min_jod is not None:
            measures["jod"] = np.full(len(pictures), PERFECT_JOD)

        def attack_group(group: list[int]) -> list[Raster]:
            rows = chosen[group]
            few = [pictures[row] for row in rows.tolist()]
            batch = Batch(few, stack(picture.raster for picture in few))
            found, measures["queries"][rows] = attack(batch, rows)
            pixels = self._fit(batch, found) if isinstance(found, Proposal) else found
            for name, values in self._measure(batch, pixels).items():
                measures[name][rows] = values
            return unstack(pixels)

        # A model or a costly limit uses every core itself, and much memory.
        parallel = not runs_model and not self.config.budget.is_costly
        clean = [pictures[row].raster for row in chosen.tolist()]
        rasters = map_by_size(clean, capacity, attack_group, parallel=parallel)
        attacked = list(pictures)
        for row, raster in zip(chosen.tolist(), rasters, strict=True):
            attacked[row] = pictures[row].with_raster(raster)
        return AttackedPictures(attacked, measures)

    def _fit(self, clean: Batch, found: Proposal) -> Pixels:
        attacked = self.config.budget.fit(clean, found)
        if (small := clean.at_scale(min(size_of(found.direction)))) is not clean:
            limits = [limit for limit in self.config.budget.limits if not limit.costly]
            self._check(limits, small, resize_pixels(attacked, small.size))
        return attacked

    def _measure(self, clean: Batch, attacked: Pixels) -> Arrays:
        by_limit = self._check(self.config.budget.limits, clean, attacked)
        reported = {REPORTED[name]: values for name, values in by_limit.items() if name in REPORTED}
        return reported | {"psnr": psnr(clean.pixels, attacked)}

    def _check(self, limits: Sequence[Limit], clean: Batch, attacked: Pixels) -> Arrays:
        """Measures finished pixels afresh, trusting neither the attack nor the fit."""
        measured = {}
        for limit in limits:
            measured[limit.name] = values = limit.measure(clean.pixels, attacked)
            if self.attack.keeps_budget and not (allowed := limit.allows(values)).all():
                row = int(allowed.argmin())
                raise RuntimeError(
                    f"{self.attack.name} broke the budget on {clean.pictures[row].id}: "
                    f"{values[row]} against a {limit.name} of {limit.bound}"
                )
        return measured
