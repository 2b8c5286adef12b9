"""From an attack's proposal to finished 8-bit images, which are then measured afresh."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from zqba.attacks import Attack, QueryAttack
from zqba.attacks.config import AttackConfig
from zqba.attacks.oracle import Oracle
from zqba.budget import Proposal
from zqba.budget.ssim import ssim
from zqba.core.batching import map_by_size
from zqba.core.images import Batch, Picture, Size, distance, resize_pixels, size_of, stack, unstack
from zqba.core.resuming import Arrays
from zqba.core.tensors import Pixels, Raster, as_lines, as_rasters
from zqba.models.identity import Identity, share_weights
from zqba.models.runner import Runner
from zqba.models.target import Target

# On a CPU a batch should stay in the cache, and elsewhere keep the model busy.
CPU_BATCH_PIXELS = 2**18
ACCELERATOR_BATCH_PIXELS = 2**22


class Crafted(NamedTuple):
    """An attacked image and how far it is from the clean one."""

    raster: Raster
    ssim: float
    psnr: float  # Infinite for an unchanged image.
    linf: int
    queries: int


MEASURES = Crafted._fields[1:]


def measures_of(crafted: Sequence[Crafted]) -> Arrays:
    _, *columns = zip(*crafted, strict=True)
    return dict(zip(MEASURES, map(np.array, columns), strict=True))


@dataclass(frozen=True)
class Crafter:
    """An attack with all that it needs."""

    attack: Attack
    config: AttackConfig

    @property
    def identities(self) -> list[Identity]:
        """Of the surrogates and the bank that it holds."""
        banks = [Identity(self.config.bank.digest, None)] if self.config.bank else []
        return [surrogate.identity for surrogate in self.config.surrogates] + banks

    def craft(self, pictures: Sequence[Picture]) -> list[Crafted]:
        models = list(self.config.surrogates)
        return _in_batches(pictures, lambda batch, _: self._propose_and_fit(batch), models)

    def query(
        self, pictures: Sequence[Picture], classes: Sequence[int], target: Target
    ) -> list[Crafted]:
        """For a `QueryAttack`, which tries to lead the target away from `classes`."""

        def search(batch: Batch, group: list[int]) -> Arrays:
            assert isinstance(self.attack, QueryAttack)
            assert self.config.queries is not None
            right = [classes[position] for position in group]
            oracle = Oracle(
                lambda some: target.logits_of(unstack(some)), right, self.config.queries
            )
            attacked = self.attack.load_query()(batch, self.config, oracle)
            return self._measured(batch, attacked) | {"queries": oracle.spent}

        return _in_batches(pictures, search, [target])

    def knows(self, target: Target) -> bool:
        """Whether the attack was prepared on this very network, which makes it white-box."""
        known = [surrogate.identity for surrogate in self.config.surrogates]
        known += self.config.bank.identities if self.config.bank else []
        return any(map(target.identity.matches, known))

    def relatives_of(self, target: Target) -> list[str]:
        """The surrogates that began from the same weights as the target, as far as can be seen."""
        return [s.name for s in self.config.surrogates if share_weights(s.weights, target.weights)]

    def record(self) -> dict[str, Any]:
        """What a run or a manifest keeps about this attack."""
        return {
            "name": self.attack.name,
            "keeps_budget": self.attack.keeps_budget,
            **self.config.budget.record(),
            "seed": self.config.seed,
            "weight": float(self.config.weight),
            "select": self.config.select,
            "queries": self.config.queries if isinstance(self.attack, QueryAttack) else 0,
            "bank": self.config.bank and self.config.bank.record(),
            "surrogates": [
                surrogate.record() | {"fit": objective.fit and asdict(objective.fit)}
                for surrogate, objective in self.config.surrogates.items()
            ],
            "defences": list(map(str, self.config.defences)),
            "steps": self.config.steps if self.config.surrogates else 0,
        }

    def _propose_and_fit(self, batch: Batch) -> Arrays:
        outcome = self.attack.load()(batch, self.config)
        if not isinstance(outcome, Proposal):
            return self._measured(batch, outcome)
        attacked = self.config.budget.fit(batch, outcome)
        if (small := batch.at_scale(min(size_of(outcome.direction)))) is not batch:
            self._measured(small, resize_pixels(attacked, small.size))
        return self._measured(batch, attacked)

    def _measured(self, clean: Batch, attacked: Pixels) -> Arrays:
        """Trusts neither the attack nor the fit."""
        scores = ssim(clean.pixels, attacked)
        moved = as_lines(distance(clean.pixels, attacked)).reshape(len(scores), -1)
        linf = moved.max(axis=1).astype(np.int32)
        squared_error = np.einsum("ij,ij->i", moved, moved, dtype=np.int64) / moved.shape[1]
        if self.attack.keeps_budget:
            for row in np.flatnonzero(~self.config.budget.allows(scores, linf)).tolist():
                raise RuntimeError(
                    f"{self.attack.name} broke the budget on {clean.pictures[row].id}: "
                    f"SSIM {scores[row]}, largest change {linf[row]}"
                )
        with np.errstate(divide="ignore"):
            psnr = 10 * np.log10(255**2 / squared_error)
        return {
            "rasters": as_rasters(attacked),
            "ssim": scores,
            "psnr": psnr,
            "linf": linf,
            "queries": np.zeros(len(scores), np.int64),
        }


def _in_batches(
    pictures: Sequence[Picture],
    attack: Callable[[Batch, list[int]], Arrays],
    models: Sequence[Runner],
) -> list[Crafted]:
    """Batches run side by side, unless there is a model, which uses every core itself."""

    def capacity(size: Size) -> int:
        on_cpu = all(model.device.type == "cpu" for model in models)
        pixels = CPU_BATCH_PIXELS if on_cpu else ACCELERATOR_BATCH_PIXELS
        return pixels // math.prod(size)

    def craft_group(group: list[int]) -> Iterable[Crafted]:
        few = [pictures[position] for position in group]
        outcome = attack(Batch(few, stack(picture.raster for picture in few)), group)
        return list(map(Crafted, outcome["rasters"], *(outcome[m].tolist() for m in MEASURES)))

    rasters = [picture.raster for picture in pictures]
    return map_by_size(rasters, capacity, craft_group, parallel=not models)
