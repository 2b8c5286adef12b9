"""Gradient steps on the surrogates for each image.

The surrogates take turns, and each step adds one gradient to a running sum. A `Steering` makes a
change of that sum, scaled to the budget, so even the first steps use all of it.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch.nn import functional as F

from zqba.attacks.banks.patterns import shaped_patterns
from zqba.attacks.config import AttackConfig
from zqba.attacks.learned import learned
from zqba.attacks.steering import Steering
from zqba.attacks.steering.by_jod import JodSteering
from zqba.attacks.steering.by_ssim import SsimSteering
from zqba.attacks.working_size import stand_in, stand_in_size, without_padding
from zqba.budget import Budget
from zqba.budget.image_kinds import deliverable
from zqba.budget.projection import Projection, unit
from zqba.budget.visibility import jod, shown_size
from zqba.core import seeds
from zqba.core.batching import attack_capacity, groups_of, map_rasters
from zqba.core.images import (
    LARGEST_THUMBNAIL,
    Batch,
    Picture,
    Size,
    scaled_size,
    size_of,
    stack,
)
from zqba.core.tensors import Maps
from zqba.models.surrogates.gradients import Gradients, Probe
from zqba.models.surrogates.objectives import Loss
from zqba.models.surrogates.surrogate import Surrogate
from zqba.models.surrogates.views import Jitter

# Gradients are taken short of the full change, so that it overshoots on the surrogate and still
# arrives on a target.
PROBE_SHARE = 0.9
# Not mirrored, which would change the meaning of a digit or a road sign.
JITTER = Jitter(zoom=0.07, shift=0.04, mirror=False)
# On photos, transformers lead to or from a chosen class more surely than CNNs do. Where any
# mistake will do, they are no better.
TRANSFORMER_WEIGHT = 1.6
REGION = 16  # The side of a transformer's patch, in pixels.


def refined(pictures: Sequence[Picture], config: AttackConfig) -> list[Maps]:
    directions: dict[Picture, Maps] = {}
    for few in _sharing_passes(pictures, config):
        descents = [each for batch in _batches(few, config) for each in _start(batch, config)]
        _take_steps(descents, config)
        for descent in descents:
            directions.update(zip(descent.pictures, descent.directions, strict=True))
    return [without_padding(directions[picture], picture.size) for picture in pictures]


class _Descent:
    """The sum of the gradients so far, for images of one size that are steered alike."""

    def __init__(self, batch: Batch, config: AttackConfig, *, by_jod: bool) -> None:
        self.pictures, self._size = batch.pictures, batch.size
        self._small = small = batch.at_scale(config.scale)
        self._projection = projection = Projection(config.budget, small.pixels, config.device)
        self._steering: Steering
        if by_jod:
            floor = config.budget.min_jod
            assert floor is not None
            self._steering = JodSteering(small, projection, floor, shown_size(batch.size))
        else:
            self._steering = _ssim_steering(small, projection, config)
        self._sum = torch.zeros(small.pixels.shape, device=projection.device)
        self._transformers_lead = (
            _is_photo(batch.pictures[0]) and config.criterion.has_chosen_classes
        )

    def probe(self) -> Probe:
        inputs = self._projection.inputs(PROBE_SHARE * self._steering.change())
        return Probe(inputs, self._size)

    def follow(self, gradient: Maps, surrogate: Surrogate, step: int) -> None:
        weight = TRANSFORMER_WEIGHT if self._transformers_lead and surrogate.has_attention else 1
        self._sum.sub_(_even_out(deliverable(self._small, gradient)), alpha=weight)
        self._steering.follow(self._sum, step)

    @property
    def directions(self) -> Maps:
        return self._steering.direction


def _take_steps(descents: Sequence[_Descent], config: AttackConfig) -> None:
    pictures = [picture for descent in descents for picture in descent.pictures]
    generators = [seeds.generator(config.seed, "refined", picture.id) for picture in pictures]
    turns: list[tuple[Gradients, Loss]] = []
    for surrogate, objective in config.surrogates.items():
        loss = objective.loss(surrogate, pictures, config.criterion)
        turns += [(Gradients(surrogate, JITTER, each), loss) for each in config.defences or (None,)]
    for step, (gradients, loss) in enumerate(turns * config.steps, start=1):
        found = gradients.of(loss, [descent.probe() for descent in descents], generators)
        for descent, gradient in zip(descents, found, strict=True):
            descent.follow(gradient, gradients.surrogate, step)


def _sharing_passes(pictures: Sequence[Picture], config: AttackConfig) -> list[list[Picture]]:
    """Groups pictures that the surrogates frame alike. Real photos seldom have one size."""

    def framed(picture: Picture) -> tuple[Size, ...]:
        return tuple(s.model.preprocessing.framed_size(picture.size) for s in config.surrogates)

    def capacity(picture: Picture) -> int:
        small = scaled_size(picture.size, min(config.scale, *picture.size))
        return attack_capacity(small, config.device)

    by_size = sorted(pictures, key=lambda picture: stand_in_size(picture, config))
    return groups_of(by_size, framed, capacity)


def _batches(pictures: Sequence[Picture], config: AttackConfig) -> Iterator[Batch]:
    for same in groups_of(pictures, lambda each: (stand_in_size(each, config), _is_photo(each))):
        copy_of = partial(stand_in, size=stand_in_size(same[0], config))
        yield Batch(same, stack(map_rasters(copy_of, [picture.raster for picture in same])))


def _is_photo(picture: Picture) -> bool:
    return min(picture.size) > LARGEST_THUMBNAIL


def _start(batch: Batch, config: AttackConfig) -> list[_Descent]:
    by_jod = _floor_binds(batch, config)
    if by_jod.all() or not by_jod.any():
        return [_Descent(batch, config, by_jod=bool(by_jod.all()))]
    return [
        _Descent(batch.take(np.flatnonzero(by_jod == each)), config, by_jod=each)
        for each in (True, False)
    ]


def _floor_binds(batch: Batch, config: AttackConfig) -> np.ndarray:
    """Finds the images on which a floor on JOD is the tightest limit.

    Steering by it would only weaken the attack on the others. The learned pattern is about as
    visible as an unsteered change, so it shows which those are.
    """
    if (floor := config.budget.min_jod) is None:
        return np.zeros(len(batch.pixels), bool)
    loose = Budget(tuple(limit for limit in config.budget.limits if not limit.costly))
    return jod(batch.pixels, loose.fit(batch, learned(batch, config))) < floor


def _ssim_steering(small: Batch, projection: Projection, config: AttackConfig) -> Steering:
    assert config.bank is not None
    # The learned pattern leads to no class in particular, so it would waste such a budget.
    keep_pattern = not config.criterion.has_chosen_classes
    pattern = shaped_patterns(config.bank, small, projection.device)
    return SsimSteering(small, projection, pattern, keep_pattern=keep_pattern)


def _even_out(gradient: Maps) -> Maps:
    """Turns down the few regions that one surrogate dwells on, since a target looks at others."""
    gradient = unit(gradient)
    energy = F.avg_pool2d(gradient.square().mean(dim=1, keepdim=True), REGION, ceil_mode=True)
    gain = F.interpolate((energy + 0.05) ** -0.25, size_of(gradient), mode="bilinear")
    return unit(gradient * gain)
