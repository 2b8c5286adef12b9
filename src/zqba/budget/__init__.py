"""How far an image may change, and the fit that takes an attack's proposal right up to that."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from threading import Lock
from typing import Self

import numpy as np
import torch

from zqba.budget.image_kinds import usable_share
from zqba.budget.limit import Limit
from zqba.budget.max_linf import MaxLinf
from zqba.budget.min_jod import MinJod
from zqba.budget.min_ssim import MinSsim
from zqba.budget.on_device import DevicePerturbation
from zqba.budget.perturbation import Perturbation
from zqba.budget.search import COARSE, FIRST_GUESS, TINY, largest_strength
from zqba.budget.two_sizes import (
    Plain,
    ShareUsed,
    at_full_size,
    estimate_strength,
    fit_at_both_sizes,
    usage_of,
)
from zqba.core import defaults
from zqba.core.batching import LEAST_SHARE
from zqba.core.images import Batch, Size, size_of
from zqba.core.resampling import TALLEST_ASPECT
from zqba.core.tensors import Floats, Maps, Pixels, Rows

# Strong enough to drive all but a negligible part of any proposal to the clip.
SATURATING_STRENGTH = 2.0**14
# On a GPU the fit has many float copies of a photo, so threads take turns and large ones skip it.
MOST_DEVICE_PIXELS = 2**24
# A fit takes hundreds of small steps there, so a few small photos are quicker on a core each.
LEAST_DEVICE_PIXELS = 2**20
_using_device = Lock()


@dataclass(frozen=True)
class Proposal:
    """The direction in which an attack wants images to move. The budget decides how far."""

    direction: Maps  # If smaller than the images, the budget holds at both sizes.
    max_strength: float = math.inf  # The change's standard deviation before clipping, in levels.


@dataclass(frozen=True)
class Budget:
    """Limits that hold for every image, on its 8-bit pixels. SSIM and L-infinity are among them."""

    limits: tuple[Limit, ...] = MinSsim(defaults.MIN_SSIM), MaxLinf(defaults.MAX_LINF)

    @property
    def min_ssim(self) -> float:
        return next(float(limit.bound) for limit in self.limits if isinstance(limit, MinSsim))

    @property
    def max_linf(self) -> int:
        return next(int(limit.bound) for limit in self.limits if isinstance(limit, MaxLinf))

    @property
    def min_jod(self) -> float | None:
        return next((float(each.bound) for each in self.limits if isinstance(each, MinJod)), None)

    @property
    def is_costly(self) -> bool:
        return any(limit.costly for limit in self.limits)

    def with_limit(self, new: Limit) -> Self:
        """Returns this budget with `new` added, in the place of any limit of the same kind."""
        return type(self)(tuple({limit.name: limit for limit in (*self.limits, new)}.values()))

    def record(self) -> dict[str, float]:
        return {limit.name: float(limit.bound) for limit in self.limits} | {
            "max_linf": self.max_linf
        }

    def fit(self, batch: Batch, proposal: Proposal) -> Pixels:
        """Returns the images plus the largest multiple of the proposal that every limit allows."""
        return self.fit_from(FIRST_GUESS, batch, proposal)[0]

    def fit_from(
        self, guess: Floats | float, batch: Batch, proposal: Proposal
    ) -> tuple[Pixels, Floats]:
        """As `fit`, but searches from a guessed strength, and also returns the one it found.

        The search runs on the direction's device where it can. The pixels come back on the CPU.
        """
        if (shape := proposal.direction.shape)[:2] != batch.pixels.shape[:2]:
            raise ValueError(f"A direction shaped {shape} does not fit {batch.pixels.shape}")
        device = self.fitting_device(len(batch.pixels), batch.size, proposal.direction.device)
        if device.type == "cpu":
            on_cpu = replace(proposal, direction=proposal.direction.cpu())
            return self._search(Perturbation, guess, batch, on_cpu)
        with _using_device:
            pixels, strength = self._search(DevicePerturbation, guess, batch, proposal)
            return pixels.contiguous(memory_format=torch.channels_last).cpu(), strength

    def fitting_device(self, count: int, size: Size, directions: torch.device) -> torch.device:
        """Returns where so many images of one size are fitted: beside their directions, or here."""
        measured_there = all(isinstance(limit, MinSsim | MaxLinf) for limit in self.limits)
        # Threads divide the images among them. Past a thread's least share, the cores would decide.
        pays = min(count, LEAST_SHARE) * math.prod(size) >= LEAST_DEVICE_PIXELS
        # Only Pillow can shrink a tall image, so it would come back for each try.
        suits = math.prod(size) <= MOST_DEVICE_PIXELS and size[0] <= TALLEST_ASPECT * size[1]
        stays = measured_there and pays and suits
        return directions if stays else torch.device("cpu")

    def _search(
        self, kind: type[Plain], guess: Floats | float, batch: Batch, proposal: Proposal
    ) -> tuple[Pixels, Floats]:
        small = batch.at_scale(min(size_of(proposal.direction)))
        scaled = [limit for limit in self.limits if not isinstance(limit, MaxLinf)]
        quick = _share_used([limit for limit in scaled if not limit.costly], {batch, small})
        costly_limits = [limit for limit in scaled if limit.costly]
        costly = _share_used(costly_limits, {batch})
        ceiling = np.full(len(batch.pixels), min(proposal.max_strength, SATURATING_STRENGTH), float)
        on_small = kind(small, proposal.direction, self.max_linf)
        on_large = None if small is batch else at_full_size(batch, on_small)
        perturbation = on_large or on_small
        quick_usage, costly_usage = usage_of(on_small, quick), usage_of(perturbation, costly)

        def usage(rows: Rows, strength: Floats) -> Floats:
            """After rounding, a weaker change is not certain to pass the quick limits too."""
            over, used = quick_usage(rows, strength), costly_usage(rows, strength)
            return np.where(over > 1, np.maximum(over, used), used)

        if on_large:
            strength = estimate_strength(quick_usage, ceiling, guess)
            if costly_limits:  # These go first, since the next fit lowers clips for one strength.
                allowed = largest_strength(costly_usage, strength, guess, COARSE)
                ceiling = np.where(allowed < strength, allowed, ceiling)
            strength, quick_usage = fit_at_both_sizes(on_large, quick, ceiling, strength)
            guess = strength
        else:
            strength = largest_strength(quick_usage, ceiling, guess)
        if costly_limits:
            strength = largest_strength(usage, strength, guess, COARSE)
        return perturbation.apply(np.arange(len(strength)), strength), strength


def _share_used(limits: Sequence[Limit], copies: Collection[Batch]) -> ShareUsed:
    """Returns a measure of the tightest limit. `copies` is one batch, at one size or several."""
    allowances = {
        limit: np.min([limit.allowance(each.pixels) * usable_share(each) for each in copies], 0)
        for limit in limits
    }

    def share_used(rows: Rows, clean: Pixels, attacked: Pixels) -> Floats:
        shares = [
            (limit.as_distance(limit.measure(clean, attacked)) + TINY) / (allowed[rows] + TINY)
            for limit, allowed in allowances.items()
        ]
        return np.asarray(np.max(shares, axis=0))

    return share_used
