import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from support import skimage_ssim, textured, torchmetrics_ssim

from zqba.budget.ssim import _convolved, blur, differentiable_ssim
from zqba.budget.ssim import ssim as batch_ssim
from zqba.core.images import stack


def ssim(firsts, seconds):
    return batch_ssim(stack(firsts), stack(seconds)).tolist()


def noisy(random, raster, deviation):
    return np.clip(raster + random.normal(0, deviation), 0, 255).astype(np.uint8)


@pytest.mark.parametrize("seed", range(25))
def test_equals_the_lower_of_scikit_image_and_torchmetrics(seed):
    random = np.random.default_rng(seed)
    size = random.integers(11, 90, 2)
    clean = textured(random, *size, random.uniform(0, 80), random.uniform(0, 255))
    changed = noisy(random, clean, np.full(clean.shape, random.uniform(1, 40)))
    expected = min(skimage_ssim(clean, changed), torchmetrics_ssim(clean, changed))
    assert ssim([clean], [changed]) == pytest.approx([expected], abs=1e-4)


@pytest.mark.parametrize(("inside", "border"), [(20, 0), (0, 20)])
def test_matches_each_library_where_it_is_the_stricter(inside, border):
    random = np.random.default_rng(0)
    clean = textured(random, 32, 32)
    deviation = np.full(clean.shape, border)
    deviation[4:-4, 4:-4] = inside
    changed = noisy(random, clean, deviation)
    cropped, reflected = skimage_ssim(clean, changed), torchmetrics_ssim(clean, changed)
    assert abs(cropped - reflected) > 0.01
    assert ssim([clean], [changed]) == pytest.approx([cropped if inside else reflected], abs=1e-4)


@pytest.mark.parametrize(
    "size", [(701, 610), (65, 129), (67, 131), (64, 128), (11, 400), (300, 11)]
)
def test_tiles_leave_no_seams(size):
    random = np.random.default_rng(0)
    clean = textured(random, *size)
    changed = noisy(random, clean, np.full(clean.shape, 6))
    expected = min(skimage_ssim(clean, changed), torchmetrics_ssim(clean, changed))
    assert ssim([clean], [changed]) == pytest.approx([expected], abs=1e-5)
    blurred = gaussian_filter(clean.astype(float), (1.5, 1.5, 0), mode="mirror", truncate=3.5)
    assert np.allclose(blur(stack([clean]).float())[0].permute(1, 2, 0), blurred, atol=1e-3)


@pytest.mark.parametrize(
    "shapes", [[(1, 3, 20, 20), (1, 3, 20, 21)], [(1, 3, 10, 20)] * 2, [(1, 1, 20, 20)] * 2]
)
def test_shapes_that_the_loops_would_overrun_are_refused(shapes):
    with pytest.raises(ValueError, match=r"compare|window"):
        batch_ssim(*(torch.zeros(shape, dtype=torch.uint8) for shape in shapes))


def test_a_dim_pair_scores_the_same_beside_a_bright_one():
    random = np.random.default_rng(0)
    dim, bright = textured(random, 20, 20, 2, 10), textured(random, 20, 20, 90, 200)
    changed = noisy(random, dim, np.full(dim.shape, 2))
    assert ssim([dim, bright], [changed, bright])[0] == ssim([dim], [changed])[0]


@pytest.mark.parametrize("level", [0, 77, 255])
def test_equal_flat_images_score_exactly_one(level):
    flat = np.full((16, 16, 3), level, np.uint8)
    assert ssim([flat], [flat]) == [1]


@pytest.mark.parametrize(("inside", "border"), [(5, 1), (1, 9)])
def test_the_gradient_predicts_a_finite_difference(inside, border):
    random = np.random.default_rng(0)
    clean = stack([textured(random, 20, 24)])
    deviation = np.full(clean.shape, border)
    deviation[..., 4:-4, 4:-4] = inside
    changed = (clean + torch.from_numpy(random.normal(0, deviation)).float()).requires_grad_()
    score = differentiable_ssim(clean, changed)
    assert score.item() == pytest.approx(batch_ssim(clean, changed).item(), abs=1e-6)
    (gradient,) = torch.autograd.grad(score.sum(), changed)
    for rows in (slice(None), slice(0, 1)):
        step = torch.zeros_like(gradient)
        step[:, :, rows] = 0.3 * gradient[:, :, rows].sign()
        difference = (batch_ssim(clean, changed + step) - batch_ssim(clean, changed - step)) / 2
        assert difference.item() == pytest.approx((gradient * step).sum().item(), rel=0.02)


def test_the_blur_of_an_accelerator_is_that_of_the_loops():
    images = torch.rand(2, 3, 11, 37) * 255
    torch.testing.assert_close(_convolved(images), blur(images), check_stride=False)


def test_the_loops_stay_within_their_arrays(tmp_path):
    """They run unchecked, so a wrong index would otherwise go unnoticed."""
    script = """
import torch
from zqba.attacks.banks.descriptors import image_descriptors
from zqba.budget import Budget, Proposal
from zqba.core.images import Batch
from zqba.budget.shaping import shaping
from zqba.budget.ssim.pairwise import estimated_ssim
for size in (11, 11), (11, 129), (65, 11), (64, 128), (70, 134), (200, 259):
    pixels = torch.randint(256, (2, 3, *size), dtype=torch.uint8)
    Budget().fit(Batch([], pixels), Proposal(torch.randn(2, 3, 11, 11)))
    Budget().fit(Batch([], pixels), Proposal(shaping(pixels)))
    image_descriptors(pixels)
thumbnails = torch.randint(256, (65, 3, 32, 32), dtype=torch.uint8)
estimated_ssim(thumbnails[:2], thumbnails)
"""
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert subprocess.run([sys.executable, "-c", script], env=checked).returncode == 0
