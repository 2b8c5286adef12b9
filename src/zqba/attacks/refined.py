"""Gradient steps on the surrogates for each image.

The surrogates take turns, and each step adds one gradient to a running sum. A `Steering` makes a
change of that sum, scaled to the budget, so even the first steps use all of it.
"""

import numpy as np
import torch
from torch.nn import functional as F

from zqba.attacks.banks.patterns import shaped_patterns
from zqba.attacks.config import AttackConfig
from zqba.attacks.learned import learned
from zqba.attacks.steering import Steering
from zqba.attacks.steering.by_jod import JodSteering
from zqba.attacks.steering.by_ssim import SsimSteering
from zqba.budget import Budget, Proposal
from zqba.budget.image_kinds import deliverable
from zqba.budget.projection import Projection, unit
from zqba.budget.visibility import jod, shown_size
from zqba.core import seeds
from zqba.core.images import LARGEST_THUMBNAIL, Batch, size_of
from zqba.core.tensors import Maps
from zqba.models.surrogates.gradients import Gradients, Jitter
from zqba.models.surrogates.surrogate import Surrogate

# Gradients are taken short of the full change, so that it overshoots on the surrogate and still
# arrives on a target.
PROBE_SHARE = 0.9
# Not mirrored, which would change the meaning of a digit or a road sign.
JITTER = Jitter(zoom=0.07, shift=0.04, mirror=False)
# On photos, transformers lead to or from a chosen class more surely than CNNs do. Where any
# mistake will do, they are no better.
TRANSFORMER_WEIGHT = 1.6
REGION = 16  # The side of a transformer's patch, in pixels.


def refined(batch: Batch, config: AttackConfig) -> Proposal:
    by_jod = _floor_binds(batch, config)
    if by_jod.all() or not by_jod.any():
        return Proposal(_descend(batch, config, by_jod=bool(by_jod.all())))
    groups = np.flatnonzero(by_jod), np.flatnonzero(~by_jod)
    found = [_descend(batch.take(rows), config, by_jod=by_jod[rows[0]]) for rows in groups]
    return Proposal(torch.cat(found)[np.concatenate(groups).argsort()])


def _floor_binds(batch: Batch, config: AttackConfig) -> np.ndarray:
    """Finds the images on which a floor on JOD is the tightest limit.

    Steering by it would only weaken the attack on the others. The learned pattern is about as
    visible as an unsteered change, so it shows which those are.
    """
    if (floor := config.budget.min_jod) is None:
        return np.zeros(len(batch.pixels), bool)
    loose = Budget(tuple(limit for limit in config.budget.limits if not limit.costly))
    return jod(batch.pixels, loose.fit(batch, learned(batch, config))) < floor


def _descend(batch: Batch, config: AttackConfig, *, by_jod: bool) -> Maps:
    small = batch.at_scale(max(surrogate.scale for surrogate in config.surrogates))
    device = next(iter(config.surrogates)).device
    projection = Projection(config.budget, small.pixels, device)
    steering: Steering
    if by_jod:
        assert config.budget.min_jod is not None
        steering = JodSteering(small, projection, config.budget.min_jod, shown_size(batch.size))
    else:
        steering = _ssim_steering(small, projection, config)
    generators = [seeds.generator(config.seed, "refined", picture.id) for picture in batch.pictures]
    turns = [
        (Gradients(surrogate, JITTER, batch.size, defence), loss, _weight(surrogate, batch, config))
        for surrogate, objective in config.surrogates.items()
        for loss in [objective.loss(surrogate, batch.pictures, config.criterion)]
        for defence in config.defences or (None,)
    ]

    descent = torch.zeros(small.pixels.shape, device=device)
    for step, (gradients, loss, weight) in enumerate(turns * config.steps, start=1):
        inputs = projection.inputs(PROBE_SHARE * steering.change())
        descent -= weight * _even_out(deliverable(small, gradients.of(loss, inputs, generators)))
        steering.follow(descent, step)
    # The fit works on channels-last images, and a GPU rearranges them far faster.
    return steering.direction.contiguous(memory_format=torch.channels_last).cpu()


def _ssim_steering(small: Batch, projection: Projection, config: AttackConfig) -> Steering:
    assert config.bank is not None
    # The learned pattern leads to no class in particular, so it would waste such a budget.
    keep_pattern = not config.criterion.has_chosen_classes
    pattern = shaped_patterns(config.bank, small, projection.device)
    return SsimSteering(small, projection, pattern, keep_pattern=keep_pattern)


def _weight(surrogate: Surrogate, batch: Batch, config: AttackConfig) -> float:
    is_photo = min(batch.size) > LARGEST_THUMBNAIL
    leads = surrogate.has_attention and is_photo and config.criterion.has_chosen_classes
    return TRANSFORMER_WEIGHT if leads else 1


def _even_out(gradient: Maps) -> Maps:
    """Turns down the few regions that one surrogate dwells on, since a target looks at others."""
    gradient = unit(gradient)
    energy = F.avg_pool2d(gradient.square().mean(dim=1, keepdim=True), REGION, ceil_mode=True)
    gain = F.interpolate((energy + 0.05) ** -0.25, size_of(gradient), mode="bilinear")
    return unit(gradient * gain)
