"""From an attack's proposal to finished 8-bit images, which are then measured afresh."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from zqba.attacks import Attack, QueryAttack
from zqba.attacks.kit import Kit
from zqba.attacks.oracle import Oracle
from zqba.budget import Proposal
from zqba.images import Batch, Picture, Size, map_by_size, resize_pixels, size_of, stack, unstack
from zqba.journal import Arrays, kept
from zqba.models.target import Target
from zqba.tensors import IMAGE_AXES, Pixels

# Fitting is memory-bound, so on a CPU a batch should stay in the cache.
CPU_BATCH_PIXELS = 2**18
ACCELERATOR_BATCH_PIXELS = 2**22

MEASURES = "ssim", "psnr", "linf", "queries"  # The fields of `Crafted` after its picture.


@dataclass(frozen=True)
class Crafted:
    """An attacked picture and how far it is from the clean one."""

    picture: Picture
    ssim: float
    psnr: float  # Infinite for an unchanged picture.
    linf: int
    queries: int


def measures_of(crafted: Sequence[Crafted]) -> Arrays:
    return {name: np.array([getattr(image, name) for image in crafted]) for name in MEASURES}


@dataclass(frozen=True)
class Crafter:
    """An attack with all that it needs."""

    attack: Attack
    kit: Kit
    device: torch.device

    def craft(self, pictures: Sequence[Picture]) -> list[Crafted]:
        return self._in_batches(pictures, lambda batch, _: self._propose_and_fit(batch))

    def query(
        self, pictures: Sequence[Picture], classes: Sequence[int], target: Target
    ) -> list[Crafted]:
        """For a `QueryAttack`, which tries to lead the target away from `classes`."""

        def search(batch: Batch, group: list[int]) -> Arrays:
            assert isinstance(self.attack, QueryAttack)
            assert self.kit.queries is not None
            right = [classes[position] for position in group]
            oracle = Oracle(lambda some: target.logits_of(unstack(some)), right, self.kit.queries)
            attacked = self.attack.load_query()(batch, self.kit, oracle)
            return self._measured(batch, attacked) | {"queries": oracle.spent}

        return self._in_batches(pictures, search)

    def knows(self, target: Target) -> bool:
        """Whether the attack was prepared on this very network, which makes it white-box."""
        known = [surrogate.identity for surrogate in self.kit.surrogates]
        known += self.kit.bank.identities if self.kit.bank else []
        return any(map(target.identity.matches, known))

    def record(self) -> dict[str, Any]:
        """What a run or a manifest keeps about this attack."""
        return {
            "name": self.attack.name,
            "keeps_budget": self.attack.keeps_budget,
            **self.kit.budget.record(),
            "seed": int(self.kit.seed),
            "weight": float(self.kit.weight),
            "select": self.kit.select,
            "queries": self.kit.queries if isinstance(self.attack, QueryAttack) else 0,
            "bank": self.kit.bank and self.kit.bank.record(),
            "surrogates": [surrogate.record() for surrogate in self.kit.surrogates],
            "defences": list(map(str, self.kit.defences)),
            "steps": int(self.kit.steps) if self.kit.surrogates else 0,
        }

    def _capacity(self, size: Size) -> int:
        pixels = CPU_BATCH_PIXELS if self.device.type == "cpu" else ACCELERATOR_BATCH_PIXELS
        return pixels // math.prod(size)

    def _in_batches(
        self, pictures: Sequence[Picture], attack: Callable[[Batch, list[int]], Arrays]
    ) -> list[Crafted]:
        def craft_group(group: list[int]) -> list[Crafted]:
            few = [pictures[position] for position in group]
            batch = Batch(few, stack((picture.raster for picture in few), self.device))
            outcome = kept("craft", partial(attack, batch, group))
            columns = few, outcome["rasters"], *(outcome[name].tolist() for name in MEASURES)
            return [
                Crafted(replace(picture, raster=raster), *measures)
                for picture, raster, *measures in zip(*columns, strict=True)
            ]

        return map_by_size([picture.raster for picture in pictures], self._capacity, craft_group)

    def _propose_and_fit(self, batch: Batch) -> Arrays:
        outcome = self.attack.load()(batch, self.kit)
        if not isinstance(outcome, Proposal):
            return self._measured(batch, outcome)
        attacked = self.kit.budget.fit(batch, outcome)
        if (small := batch.at_scale(min(size_of(outcome.direction)))) is not batch:
            self._measured(small, resize_pixels(attacked, small.size))
        return self._measured(batch, attacked)

    def _measured(self, clean: Batch, attacked: Pixels) -> Arrays:
        """Trusts neither the attack nor the fit."""
        change = clean.change_to(attacked)
        ssim = clean.reference.ssim(change).numpy()
        squared_error = change.square().sum(dim=3).cpu().double().mean(dim=(1, 2)) / clean.size[1]
        linf = change.abs_().amax(IMAGE_AXES).int().cpu().numpy()
        for picture, *measures in zip(clean.pictures, ssim, linf, strict=True):
            if self.attack.keeps_budget and not self.kit.budget.allows(*measures):
                raise RuntimeError(
                    f"{self.attack.name} broke the budget on {picture.id}: {measures}"
                )
        return {
            "rasters": attacked.permute(0, 2, 3, 1).contiguous().cpu().numpy(),
            "ssim": ssim,
            "psnr": 10 * torch.log10(255**2 / squared_error).numpy(),
            "linf": linf,
            "queries": np.zeros(len(ssim), np.int64),
        }
