import numpy as np
import pytest
import torch
from support import textured

from zqba.budget import enlarged
from zqba.budget.enlarged import EnlargedPerturbation
from zqba.budget.perturbation import Perturbation
from zqba.core.images import Batch, resize, resize_pixels, stack

SIZE, SMALL = (60, 90), (20, 30)
BOTH, STRENGTH = np.arange(2), np.array([9.0, 30.0])


@pytest.fixture
def batch():
    random = np.random.default_rng(0)
    return Batch([], stack(textured(random, *SIZE) for _ in BOTH))


@pytest.fixture
def direction():
    return torch.randn(2, 3, *SMALL, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def perturbation(batch, direction, monkeypatch):
    monkeypatch.setattr(enlarged, "STRIP_PIXELS", 7 * SIZE[1])
    return EnlargedPerturbation(batch, Perturbation(batch.at_scale(20), direction, 16))


def test_strips_add_up_to_the_whole_enlarged_direction(batch, direction, perturbation):
    factors = torch.from_numpy(STRENGTH) / direction.std((1, 2, 3), correction=0)
    change = (resize(direction, SIZE) * factors.view(2, 1, 1, 1)).round().clamp(-16, 16)
    perturbation.apply(BOTH, STRENGTH / 2)  # Nothing of an earlier strength may be left.
    errors = perturbation.apply(BOTH, STRENGTH) - (batch.pixels + change).clamp(0, 255)
    assert errors.abs().max() <= 1
    assert errors.count_nonzero() < 10  # Where float32 rounds a half the other way.


def test_a_lowered_clip_changes_only_what_it_covers_at_both_sizes(batch, perturbation):
    expected = perturbation.apply(BOTH, STRENGTH).clone()
    by = torch.zeros(1, 3, *SMALL, dtype=torch.uint8)
    by[0, 1, 4, 7] = 128
    for _ in range(2):  # Together these pass 255.
        perturbation.lower_clips(np.array([1]), by)
    expected[1, 1, 12:15, 21:24] = batch.pixels[1, 1, 12:15, 21:24]
    assert torch.equal(perturbation.shrunk(BOTH, STRENGTH), resize_pixels(expected, SMALL))
    assert torch.equal(perturbation.apply(BOTH, STRENGTH), expected)
