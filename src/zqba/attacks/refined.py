"""The learned pattern, then a few gradient steps on the surrogates for each image.

Each step adds one gradient to a running sum. The change is always the learned pattern plus that
sum, shaped and scaled to the budget, so even the first steps use all of it.
"""

import math

import torch
from torch import Tensor

from zqba import seeds
from zqba.attacks.kit import Kit
from zqba.banks.patterns import lay_patterns
from zqba.budget import Proposal
from zqba.frequencies import filtered
from zqba.images import Batch
from zqba.models.margins import UNKNOWN_CLASS, Margins
from zqba.models.views import Jitter
from zqba.relaxation import FIRST_STRENGTH, Relaxation, unit
from zqba.shaping import shaping
from zqba.ssim import SIGMA

PATTERN_STEPS = 0.8  # The learned pattern counts as much as this many steps' gradients.
GRADIENT_EXPONENT = 0.5
# Gradients are taken short of the full change, so that it overshoots on the surrogate and still
# arrives on a target.
PROBE_SHARE = 0.6
# Not mirrored, which would change the meaning of a digit or a road sign.
JITTER = Jitter(zoom=0.06, shift=0.035, mirror=False)


def refined(batch: Batch, kit: Kit) -> Proposal:
    assert kit.bank is not None
    small = batch.at_scale(max(surrogate.scale for surrogate in kit.surrogates))
    device = next(iter(kit.surrogates)).device
    relaxation = Relaxation(kit.budget, small.pixels, device)
    start = unit(shaping(small.pixels) * lay_patterns(kit.bank, small)).to(device)
    weights = shaping(small.pixels, GRADIENT_EXPONENT).to(device)
    generators = [seeds.generator(kit.seed, "refined", picture.id) for picture in batch.pictures]
    classes = {
        Margins(surrogate, JITTER, batch.size, defence): torch.tensor(
            [outputs.get(p.label, UNKNOWN_CLASS) for p in batch.pictures]
        )
        for surrogate, outputs in kit.surrogates.items()
        for defence in kit.defences or (None,)
    }
    # Without a label the first pass must see no change, to learn which class to leave.
    labelled = torch.stack(list(classes.values())).ne(UNKNOWN_CLASS).all(dim=0)

    direction, ascent = start, torch.zeros(start.shape, device=device)
    strength = start.new_full((len(start), 1, 1, 1), FIRST_STRENGTH)
    for step in range(kit.steps):
        strength = relaxation.closer_strength(direction, strength)
        change = PROBE_SHARE * relaxation.clipped(strength * direction)
        if step == 0:
            change[~labelled] = 0
        inputs = relaxation.inputs(change)
        for margins in classes:
            gradient, classes[margins] = margins.gradient(inputs, classes[margins], generators)
            ascent -= unit(gradient)
        found = unit(weights * filtered(ascent, _cheapness))
        # Gradients at different views barely agree, so their sum grows as the root of their number.
        direction = unit(math.sqrt(step + 1) * found + PATTERN_STEPS * start)
    return Proposal(direction.cpu())


def _cheapness(frequency: Tensor) -> Tensor:
    """SSIM charges for the variance inside its window, and a slow wave has little of that."""
    return (1.1 - torch.exp(-((2 * math.pi * SIGMA * frequency) ** 2))).rsqrt()
