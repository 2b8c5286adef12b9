"""How far an image may change, and the fit that takes a proposal right up to that limit."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from zqba import defaults
from zqba.errors import InputError
from zqba.images import Batch, resize, size_of
from zqba.ssim import interleave
from zqba.tensors import IMAGE_AXES, Levels, Maps, Pixels

Floats = NDArray[np.float64]

# Others must agree on a pass, and float32 torchmetrics reads up to 1e-4 low on bright, flat images.
SSIM_MARGIN = 1.5e-4
# The search ends once no more than this share of the permitted SSIM loss is unspent.
UNSPENT_SHARE = 0.004
# Strong enough to drive all but a negligible part of any proposal to the clip.
SATURATING_STRENGTH = 2.0**14
CLIP_LOWERINGS = 12
FIRST_GUESS = 8.0


@dataclass(frozen=True)
class Proposal:
    """The direction in which an attack wants images to move. The budget decides how far."""

    direction: Maps  # If smaller than the images, the budget holds at both sizes.
    max_strength: float = math.inf  # The change's standard deviation before clipping, in levels.


@dataclass(frozen=True)
class Budget:
    """Limits that hold for every image, on its 8-bit pixels."""

    min_ssim: float = defaults.MIN_SSIM
    max_linf: int = defaults.MAX_LINF

    def __post_init__(self) -> None:
        defaults.require_rate("--min-ssim", self.min_ssim)
        if self.max_linf not in range(256):
            raise InputError(
                f"--max-linf is a whole number of 8-bit levels from 0 to 255, not "
                f"{self.max_linf}. For 8/255, give 8."
            )

    def record(self) -> dict[str, float]:
        return {"min_ssim": float(self.min_ssim), "max_linf": int(self.max_linf)}

    def allows(self, ssim: float, linf: int) -> bool:
        return ssim >= self.min_ssim and linf <= self.max_linf

    @property
    def _permitted_loss(self) -> float:
        return max(1 - self.min_ssim - SSIM_MARGIN, 0)

    def refit(self, batch: Batch, direction: Maps, guess: Floats) -> tuple[Pixels, Floats]:
        """`fit` for a direction like an earlier one, from that one's strength to its own."""
        ray = _Ray(batch, direction, self.max_linf)
        ceiling = np.full_like(guess, SATURATING_STRENGTH)
        strength = _largest_strength(ray.loss, self._permitted_loss, ceiling, guess)
        return ray.pixels(strength), strength

    def fit(self, batch: Batch, proposal: Proposal) -> Pixels:
        """The images plus the largest multiple of the proposal that stays within the budget."""
        permitted = self._permitted_loss
        ray = _Ray(batch, proposal.direction, self.max_linf)
        ceiling = np.full(len(batch.pixels), min(proposal.max_strength, SATURATING_STRENGTH), float)
        small = batch.at_scale(min(size_of(proposal.direction)))
        if small is batch:
            return ray.pixels(_largest_strength(ray.loss, permitted, ceiling))

        def shrunk_change(strength: Floats) -> Levels:
            return small.change_to(ray.pixels(strength))

        def shrunk_loss(change: Levels) -> Floats:
            return np.asarray(1 - small.reference.ssim(change))

        def overshoot(change: Levels) -> Levels:
            return (change.abs() - self.max_linf).clamp_(min=0)

        def loss_at_both_sizes(strength: Floats) -> Floats:
            change = shrunk_change(strength)
            overshoots = overshoot(change).amax(IMAGE_AXES).cpu().numpy() > 0
            return np.where(overshoots, 2, np.maximum(ray.loss(strength), shrunk_loss(change)))

        # The small size is the cheaper to judge, so it goes first.
        strength = _largest_strength(lambda s: shrunk_loss(shrunk_change(s)), permitted, ceiling)
        strength = _largest_strength(ray.loss, permitted, strength, start=strength)
        # Shrinking rings, which takes a change at the clip past it. There, the clip is lowered.
        for _ in range(CLIP_LOWERINGS):
            if not (excess := overshoot(shrunk_change(strength))).any():
                break
            ray.lower_clip(_widened(excess))
        return ray.pixels(_largest_strength(loss_at_both_sizes, permitted, strength, strength))


class _Ray:
    """The 8-bit images that one direction leads to, by strength."""

    def __init__(self, batch: Batch, direction: Maps, max_linf: int) -> None:
        self._clean = batch.reference
        self._direction = interleave(_unit_deviation(resize(direction, batch.size)))
        self._lowest = (-self._clean.levels).clamp_(min=-max_linf)
        self._highest = (255 - self._clean.levels).clamp_(max=max_linf)

    def pixels(self, strength: Floats) -> Pixels:
        return self._change(strength).add_(self._clean.levels).byte()

    def loss(self, strength: Floats) -> Floats:
        return np.asarray(1 - self._clean.ssim(self._change(strength)))

    def lower_clip(self, by: Levels) -> None:
        enlarged = F.interpolate(by, size_of(self._direction), mode="nearest-exact")
        self._lowest.add_(enlarged).clamp_(max=0)
        self._highest.sub_(enlarged).clamp_(min=0)

    def _change(self, strength: Floats) -> Levels:
        factor = torch.from_numpy(strength).float().to(self._direction.device).view(-1, 1, 1, 1)
        return (self._direction * factor).round_().clamp_(self._lowest, self._highest)


def _widened(values: Levels) -> Levels:
    """The largest in each 3x3 square. For three planes, `max_pool2d` is far slower."""
    padded = F.pad(values, (1, 1, 1, 1))
    rows = padded[:, :, :-2].maximum(padded[:, :, 1:-1]).maximum(padded[:, :, 2:])
    return rows[..., :-2].maximum(rows[..., 1:-1]).maximum(rows[..., 2:])


def _unit_deviation(direction: Maps) -> Maps:
    """A constant or non-finite direction says nothing, so it becomes no change."""
    deviation = direction.std(IMAGE_AXES, correction=0, keepdim=True)
    return (direction / deviation).nan_to_num_(nan=0, posinf=0, neginf=0)


def _largest_strength(
    loss_at: Callable[[Floats], Floats],
    permitted: float,
    ceiling: Floats,
    start: Floats | float = FIRST_GUESS,
) -> Floats:
    """For each image, the largest strength up to `ceiling` whose loss was seen to be permitted.

    The loss is close to a power of the strength, so secants on log-log axes land in three or
    four tries. Rounding to 8 bits can turn it into a staircase, where bisection takes over.
    """
    tiny = 1e-12
    log_aim = math.log(permitted * (1 - UNSPENT_SHARE / 2) + tiny)
    passed, failed = np.zeros_like(ceiling), np.full_like(ceiling, np.inf)
    searching = ceiling > 0
    strength = np.maximum(np.minimum(start, ceiling), tiny)
    previous = None
    for attempt in range(40):
        loss = loss_at(strength)
        within = loss <= permitted
        passed = np.where(searching & within, strength, passed)
        failed = np.where(searching & ~within, strength, failed)
        spent = within & (loss > permitted * (1 - UNSPENT_SHARE))
        searching &= ~spent & (passed < ceiling) & (failed > passed * 1.002)
        if not searching.any():
            break

        log_strength, log_loss = np.log(strength), np.log(np.maximum(loss, tiny))
        slope = np.full_like(loss, 1.7)
        if previous is not None:
            run = log_strength - previous[0]
            np.divide(log_loss - previous[1], run, out=slope, where=run != 0)
        previous = log_strength, log_loss
        step = np.clip((log_aim - log_loss) / np.clip(slope, 0.01, 8), -2, 2)
        # On a grid, float noise from the batch's size cannot move the result.
        secant = np.exp(np.round((log_strength + step) * 2048) / 2048)
        upper = np.minimum(failed, 4 * strength)
        midpoint = np.sqrt(np.maximum(passed, upper / 16) * upper)
        stalling = (attempt >= 4 and attempt % 2 == 0) & np.isfinite(failed)
        trusted = (passed < secant) & (secant < failed) & ~stalling
        strength = np.clip(np.where(trusted, secant, midpoint), tiny, np.maximum(ceiling, tiny))
    return passed
