"""Gradient steps on the surrogates for each image, starting from the learned pattern.

The surrogates take turns, and each step adds one gradient to a running sum. The change is always
the learned pattern plus that sum, shaped and scaled to the budget, so even the first steps use
all of it.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from zqba.attacks.banks.patterns import lay_patterns
from zqba.attacks.config import AttackConfig
from zqba.budget import Proposal
from zqba.budget.image_kinds import deliverable
from zqba.budget.projection import FIRST_STRENGTH, Projection, unit
from zqba.budget.shaping import filtered, shaping
from zqba.budget.ssim import SIGMA
from zqba.core import seeds
from zqba.core.images import Batch, size_of
from zqba.core.tensors import Maps
from zqba.models.surrogates.gradients import Gradients, Jitter

PATTERN_STEPS = 0.8  # The learned pattern counts as much as this many steps' gradients.
GRADIENT_EXPONENT = 0.7
# Gradients are taken short of the full change, so that it overshoots on the surrogate and still
# arrives on a target.
PROBE_SHARE = 0.9
# Not mirrored, which would change the meaning of a digit or a road sign.
JITTER = Jitter(zoom=0.07, shift=0.04, mirror=False)
# Changes of colour are easier to see than changes of brightness, and do no more to a target.
COLOUR_SHARE = 0.6
SLOW_WAVE_EXPONENT = 0.2
REGION = 16  # The side of a transformer's patch, in pixels.


def refined(batch: Batch, config: AttackConfig) -> Proposal:
    assert config.bank is not None
    small = batch.at_scale(max(surrogate.scale for surrogate in config.surrogates))
    device = next(iter(config.surrogates)).device
    projection = Projection(config.budget, small.pixels, device)
    pattern = shaping(small.pixels) * lay_patterns(config.bank, small)
    start = unit(deliverable(small, pattern)).to(device)
    weights = shaping(small.pixels, GRADIENT_EXPONENT).to(device)
    generators = [seeds.generator(config.seed, "refined", picture.id) for picture in batch.pictures]
    turns = [
        (Gradients(surrogate, JITTER, batch.size, defence), loss)
        for surrogate, objective in config.surrogates.items()
        for loss in [objective.loss(surrogate, batch.pictures, config.criterion)]
        for defence in config.defences or (None,)
    ]

    # The learned pattern leads to no class in particular, so it would waste a targeted budget.
    pattern_steps = 0 if config.criterion.is_targeted else PATTERN_STEPS
    direction, descent = start, torch.zeros(start.shape, device=device)
    strength = start.new_full((len(start), 1, 1, 1), FIRST_STRENGTH)
    for step, (gradients, loss) in enumerate(turns * config.steps, start=1):
        strength = projection.closer_strength(direction, strength)
        inputs = projection.inputs(PROBE_SHARE * projection.clipped(strength * direction))
        descent -= _even_out(deliverable(small, gradients.of(loss, inputs, generators)))
        desaturated = descent.mean(dim=1, keepdim=True).lerp(descent, COLOUR_SHARE)
        found = unit(deliverable(small, weights * filtered(desaturated, _frequency_gain)))
        # Gradients at different views barely agree, so their sum grows as the root of their number.
        direction = unit(math.sqrt(step) * found + pattern_steps * start)
    return Proposal(direction.cpu())


def _even_out(gradient: Maps) -> Maps:
    """Turns down the few regions that one surrogate dwells on, since a target looks at others."""
    gradient = unit(gradient)
    energy = F.avg_pool2d(gradient.square().mean(dim=1, keepdim=True), REGION, ceil_mode=True)
    gain = F.interpolate((energy + 0.05) ** -0.25, size_of(gradient), mode="bilinear")
    return unit(gradient * gain)


def _frequency_gain(frequency: Tensor) -> Tensor:
    """Favours low frequencies. They vary little within SSIM's window, so they cost less of it."""
    return (1.1 - torch.exp(-((2 * math.pi * SIGMA * frequency) ** 2))) ** -SLOW_WAVE_EXPONENT
