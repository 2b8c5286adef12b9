"""Optimising patterns against surrogates, through the real shaping and budget."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from zqba import relaxation
from zqba.banks.patterns import tiled
from zqba.budget import Budget
from zqba.images import Size, size_of
from zqba.models.margins import Margins
from zqba.models.surrogate import Surrogate
from zqba.models.views import Jitter
from zqba.shaping import shaping
from zqba.ssim import Reference, interleave
from zqba.tensors import Maps, PerImage, Pixels

# A few hundred photos teach a small repeated tile far more than a full-size pattern.
TILE = 44
BATCH_PIXELS, BATCH_IMAGES = 2**19, 128
LEARNING_RATE = 0.15
ZOOM, SHIFT, LEAST_SHIFT_PIXELS = 0.1, 0.035, 2.25


@dataclass(frozen=True)
class Opinion:
    """What a surrogate makes of the clean images."""

    surrogate: Surrogate
    classes: PerImage
    typical_margin: float
    survives_mirroring: bool  # Digits and road signs do not.


@dataclass(frozen=True)
class Lesson:
    """All that patterns are learned from."""

    pixels: Pixels
    file_size: Size  # That of the images before they were shrunk to `pixels`.
    opinions: Sequence[Opinion]
    budget: Budget


def optimise_patterns(
    lesson: Lesson,
    groups: PerImage,
    steps: int,
    random: np.random.Generator,
    advance: Callable[[int], None],
) -> Maps:
    """A pattern for each group number, to flip that group's images. Surrogates take turns.

    Images in group -1 are left out.
    """
    size = size_of(lesson.pixels)
    device = lesson.opinions[0].surrogate.device
    repeats = min(size) > TILE
    tile = (TILE, TILE) if repeats else size
    weights = _start(int(groups.max()) + 1, tile, repeats, random).to(device).requires_grad_()
    optimiser = torch.optim.Adam([weights], betas=(0.9, 0.99))
    strengths = torch.full((len(groups), 1, 1, 1), relaxation.FIRST_STRENGTH, device=device)
    shift = max(SHIFT, LEAST_SHIFT_PIXELS / min(size))
    margins = [
        Margins(
            opinion.surrogate, Jitter(ZOOM, shift, opinion.survives_mirroring), lesson.file_size
        )
        for opinion in lesson.opinions
    ]
    grouped = np.flatnonzero(groups.numpy() >= 0)
    batch_size = min(max(BATCH_PIXELS // math.prod(size), 1), BATCH_IMAGES, len(grouped))

    for step in range(steps):
        chosen = torch.from_numpy(random.choice(grouped, batch_size, replace=False))
        clean = Reference(lesson.pixels[chosen].to(device))
        patterns = _smoothed(weights).index_select(0, groups[chosen].to(device))
        if repeats:
            patterns = patterns.roll(random.integers(TILE, size=2).tolist(), (2, 3))
        direction = relaxation.unit(interleave(tiled(patterns, size)) * shaping(clean))
        strength = relaxation.closer_strength(lesson.budget, clean, direction, strengths[chosen])
        strengths[chosen] = strength
        change = relaxation.fitted_change(lesson.budget, clean, direction, strength)
        inputs = relaxation.as_inputs(clean, change)

        turn = step % len(margins)
        opinion = lesson.opinions[turn]
        # Images that have clearly flipped stop pulling, which leaves the pattern to the rest.
        loss = partial(_saturating, scale=opinion.typical_margin / 2)
        pull, _ = margins[turn].gradient(
            inputs, opinion.classes[chosen], [random] * batch_size, loss
        )
        (gradient,) = torch.autograd.grad(inputs, weights, pull)
        # Normalised, every surrogate has the same say whatever the scale of its logits.
        weights.grad = F.normalize(gradient.nan_to_num(0, 0, 0).flatten(), dim=0).view_as(weights)
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 * (1 - step / steps))
        optimiser.step()
        advance(1)
    return relaxation.unit(_smoothed(weights.detach())).cpu()


def _saturating(margins: Tensor, scale: float) -> Tensor:
    return F.softplus(margins / scale)


def _start(count: int, tile: Size, repeats: bool, random: np.random.Generator) -> Maps:
    """Noise and, for a repeated tile, a diagonal colour wave.

    Tiles that start from noise alone settle on one texture or another. The strongest of them
    are diagonal stripes, and this start steers towards them.
    """
    noise = torch.from_numpy(random.standard_normal((count, 3, *tile), np.float32))
    if not repeats:
        return 0.13 * noise
    position = torch.arange(TILE) / TILE
    phase = position[:, None] - position + torch.arange(3).view(3, 1, 1) / 3
    return 0.03 * noise + torch.cos(2 * math.pi * phase)


def _smoothed(weights: Maps) -> Maps:
    """Gives low frequencies larger steps. They cost less SSIM, and carry over better."""
    height, width = size_of(weights)
    frequency = torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.rfftfreq(width))
    gain = (frequency + 0.06).rsqrt().to(weights.device)
    smoothed: Maps = torch.fft.irfft2(torch.fft.rfft2(weights) * gain, (height, width))
    return smoothed
