import numpy as np
import pytest
import torch
from support import skimage_ssim, textured, torchmetrics_ssim

from zqba.images import stack
from zqba.ssim import Reference


def ssim(firsts, seconds):
    clean, changed = stack(firsts, "cpu"), stack(seconds, "cpu")
    return Reference(clean).ssim(changed.float() - clean).tolist()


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


def test_a_large_image_is_worked_in_strips_without_seams():
    random = np.random.default_rng(0)
    clean = textured(random, 701, 610)
    changed = noisy(random, clean, np.full(clean.shape, 6))
    expected = min(skimage_ssim(clean, changed), torchmetrics_ssim(clean, changed))
    assert len(Reference(stack([clean], "cpu"))._strips) > 1
    assert ssim([clean], [changed]) == pytest.approx([expected], abs=1e-5)


def test_a_dim_pair_scores_the_same_beside_a_bright_one():
    random = np.random.default_rng(0)
    dim, bright = textured(random, 20, 20, 2, 10), textured(random, 20, 20, 90, 200)
    changed = noisy(random, dim, np.full(dim.shape, 2))
    assert ssim([dim, bright], [changed, bright])[0] == pytest.approx(ssim([dim], [changed])[0])


@pytest.mark.parametrize("level", [0, 77, 255])
def test_equal_flat_images_score_exactly_one(level):
    flat = np.full((16, 16, 3), level, np.uint8)
    assert ssim([flat], [flat]) == [1]


def test_gradient_predicts_a_finite_difference():
    random = np.random.default_rng(0)
    reference = Reference(stack([textured(random, 20, 24)], "cpu"))
    change = torch.from_numpy(random.normal(0, 5, (1, 3, 20, 24))).float().requires_grad_()
    (gradient,) = torch.autograd.grad(reference.ssim(change).sum(), change)
    step = 0.05 * gradient.sign()
    difference = (reference.ssim(change + step) - reference.ssim(change - step)).item() / 2
    assert difference == pytest.approx((gradient * step).sum().item(), rel=0.01)
