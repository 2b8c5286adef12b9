"""From an attack's proposal to finished 8-bit images, which are then measured afresh."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from zqba.attacks import Attack, QueryAttack
from zqba.attacks.kit import Kit
from zqba.attacks.oracle import Oracle
from zqba.budget import Proposal
from zqba.images import Batch, Picture, Size, map_by_size, size_of, stack, unstack
from zqba.models.target import Target
from zqba.tensors import IMAGE_AXES, Pixels

# Fitting is memory-bound, so on a CPU a batch should stay in the cache.
CPU_BATCH_PIXELS = 2**18
ACCELERATOR_BATCH_PIXELS = 2**22

Measures = tuple[float, float, int]  # SSIM, PSNR and the largest change.


@dataclass(frozen=True)
class Crafted:
    """An attacked picture and how far it is from the clean one."""

    picture: Picture
    ssim: float
    psnr: float  # Infinite for an unchanged picture.
    linf: int
    queries: int = 0


@dataclass(frozen=True)
class Crafter:
    """An attack with all that it needs."""

    attack: Attack
    kit: Kit
    device: torch.device

    def craft(self, pictures: Sequence[Picture]) -> list[Crafted]:
        rasters = [picture.raster for picture in pictures]
        return map_by_size(
            rasters, self._capacity, lambda group: self._craft_batch([pictures[i] for i in group])
        )

    def query(
        self, pictures: Sequence[Picture], classes: Sequence[int], target: Target
    ) -> list[Crafted]:
        """For a `QueryAttack`, which tries to lead the target away from `classes`."""

        def query_group(group: list[int]) -> list[Crafted]:
            assert self.kit.queries is not None
            oracle = Oracle(
                lambda pixels: target.logits_of(unstack(pixels)),
                [classes[i] for i in group],
                self.kit.queries,
            )
            return self._query_batch([pictures[i] for i in group], oracle)

        return map_by_size([picture.raster for picture in pictures], self._capacity, query_group)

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
            "steps": int(self.kit.steps) if self.kit.surrogates else 0,
        }

    def _capacity(self, size: Size) -> int:
        pixels = CPU_BATCH_PIXELS if self.device.type == "cpu" else ACCELERATOR_BATCH_PIXELS
        return pixels // math.prod(size)

    def _craft_batch(self, pictures: Sequence[Picture]) -> list[Crafted]:
        batch = self._stack(pictures)
        outcome = self.attack.load()(batch, self.kit)
        if not isinstance(outcome, Proposal):
            return self._finish(batch, outcome)
        attacked = self.kit.budget.fit(batch, outcome)
        if (small := batch.at_scale(min(size_of(outcome.direction)))) is not batch:
            self._finish(small, attacked)
        return self._finish(batch, attacked)

    def _query_batch(self, pictures: Sequence[Picture], oracle: Oracle) -> list[Crafted]:
        assert isinstance(self.attack, QueryAttack)
        batch = self._stack(pictures)
        crafted = self._finish(batch, self.attack.load_query()(batch, self.kit, oracle))
        counts = oracle.spent.tolist()
        return [replace(image, queries=n) for image, n in zip(crafted, counts, strict=True)]

    def _stack(self, pictures: Sequence[Picture]) -> Batch:
        return Batch(pictures, stack((picture.raster for picture in pictures), self.device))

    def _finish(self, clean: Batch, attacked: Pixels) -> list[Crafted]:
        """Trusts neither the attack nor the fit."""
        crafted = []
        parts = zip(clean.pictures, unstack(attacked), _measure(clean, attacked), strict=True)
        for picture, raster, (ssim, psnr, linf) in parts:
            if self.attack.keeps_budget and not self.kit.budget.allows(ssim, linf):
                raise RuntimeError(
                    f"{self.attack.name} broke the budget on {picture.id}: "
                    f"SSIM {ssim}, largest change {linf}"
                )
            crafted.append(Crafted(replace(picture, raster=raster), ssim, psnr, linf))
        return crafted


def _measure(clean: Batch, attacked: Pixels) -> list[Measures]:
    change = clean.change_to(attacked)
    ssim = clean.reference.ssim(change)
    squared_error = change.square().sum(dim=3).cpu().double().mean(dim=(1, 2)) / clean.size[1]
    psnr = 10 * torch.log10(255**2 / squared_error)
    linf = change.abs_().amax(IMAGE_AXES).int()
    return list(zip(ssim.tolist(), psnr.tolist(), linf.tolist(), strict=True))
