"""Gradient steps on the surrogates for each image, starting from the learned pattern.

The surrogates take turns, and each step adds one gradient to a running sum. The change is always
the learned pattern plus that sum, shaped and scaled to the budget, so even the first steps use
all of it.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from zqba import seeds
from zqba.attacks.kit import Kit
from zqba.banks.patterns import lay_patterns
from zqba.budget import Proposal
from zqba.frequencies import filtered
from zqba.images import Batch, size_of
from zqba.models.gradients import Gradients
from zqba.models.views import Jitter
from zqba.relaxation import FIRST_STRENGTH, Relaxation, unit
from zqba.shaping import shaping
from zqba.ssim import SIGMA
from zqba.tensors import Maps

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


def refined(batch: Batch, kit: Kit) -> Proposal:
    assert kit.bank is not None
    small = batch.at_scale(max(surrogate.scale for surrogate in kit.surrogates))
    device = next(iter(kit.surrogates)).device
    relaxation = Relaxation(kit.budget, small.pixels, device)
    start = unit(shaping(small.pixels) * lay_patterns(kit.bank, small)).to(device)
    weights = shaping(small.pixels, GRADIENT_EXPONENT).to(device)
    generators = [seeds.generator(kit.seed, "refined", picture.id) for picture in batch.pictures]
    turns = [
        (Gradients(surrogate, JITTER, batch.size, defence), loss)
        for surrogate, objective in kit.surrogates.items()
        for loss in [objective.loss(surrogate, batch.pictures)]
        for defence in kit.defences or (None,)
    ]

    direction, descent = start, torch.zeros(start.shape, device=device)
    strength = start.new_full((len(start), 1, 1, 1), FIRST_STRENGTH)
    for step, (gradients, loss) in enumerate(turns * kit.steps, start=1):
        strength = relaxation.closer_strength(direction, strength)
        inputs = relaxation.inputs(PROBE_SHARE * relaxation.clipped(strength * direction))
        descent -= _evened_out(gradients.of(loss, inputs, generators))
        paler = descent.mean(dim=1, keepdim=True).lerp(descent, COLOUR_SHARE)
        found = unit(weights * filtered(paler, _cheapness))
        # Gradients at different views barely agree, so their sum grows as the root of their number.
        direction = unit(math.sqrt(step) * found + PATTERN_STEPS * start)
    return Proposal(direction.cpu())


def _evened_out(gradient: Maps) -> Maps:
    """Turns down the few regions that one surrogate dwells on, since a target looks at others."""
    gradient = unit(gradient)
    energy = F.avg_pool2d(gradient.square().mean(dim=1, keepdim=True), REGION, ceil_mode=True)
    gain = F.interpolate((energy + 0.05) ** -0.25, size_of(gradient), mode="bilinear")
    return unit(gradient * gain)


def _cheapness(frequency: Tensor) -> Tensor:
    """SSIM charges for the variance inside its window, and a slow wave has little of that."""
    return (1.1 - torch.exp(-((2 * math.pi * SIGMA * frequency) ** 2))) ** -SLOW_WAVE_EXPONENT
