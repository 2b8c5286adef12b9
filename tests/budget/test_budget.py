import numpy as np
import PIL.Image
import pytest
import torch
from scipy.ndimage import gaussian_filter
from skimage.metrics import peak_signal_noise_ratio
from support import largest_change, lower_ssim, textured

import zqba
from zqba import InputError
from zqba.budget import Budget, Proposal
from zqba.budget.limit import Limit
from zqba.budget.max_linf import MaxLinf
from zqba.budget.min_ssim import MinSsim
from zqba.core.images import Batch, psnr, scaled_size, stack, unstack

DIRECTIONS = {
    "noise": lambda random, shape: random.standard_normal(shape),
    "signs": lambda random, shape: random.choice([-1.0, 1.0], shape),
    "smooth": lambda random, shape: gaussian_filter(random.standard_normal(shape), (0, 0, 4, 4)),
    "spikes": lambda random, shape: random.standard_cauchy(shape) ** 3,
    "offset": lambda random, shape: 5 + random.standard_normal(shape),
    "faint": lambda random, shape: 1e-12 * random.standard_normal(shape),
}


def budget_of(min_ssim=0.95, max_linf=16):
    return Budget((MinSsim(min_ssim), MaxLinf(max_linf)))


def fit(rasters, direction, budget, **options):
    proposal = Proposal(torch.from_numpy(direction).float(), **options)
    return unstack(budget.fit(Batch([], stack(rasters)), proposal))


@pytest.mark.parametrize("kind", DIRECTIONS)
@pytest.mark.parametrize("seed", range(8))
def test_holds_for_random_images_sizes_budgets_and_proposals(kind, seed):
    random = np.random.default_rng(seed)
    size = random.integers(11, 70, 2)
    looks = [
        (0, 0),
        (0, 255),
        (1, 250),
        (random.uniform(2, 90), random.uniform(0, 255)),
        (400, 128),
    ]
    rasters = [textured(random, *size, *look) for look in looks]
    budget = budget_of(
        random.choice([0.8, 0.95, 0.95, 0.99]), int(random.choice([1, 8, 16, 16, 255]))
    )
    attacked = fit(rasters, DIRECTIONS[kind](random, (len(rasters), 3, *size)), budget)
    for clean, image in zip(rasters, attacked, strict=True):
        assert lower_ssim(clean, image) >= budget.min_ssim
        assert largest_change(clean, image) <= budget.max_linf


@pytest.mark.parametrize("kind", DIRECTIONS)
def test_spends_as_much_as_a_search_over_all_strengths(kind):
    random = np.random.default_rng(0)
    clean = textured(random, 32, 32, contrast=20)
    direction = DIRECTIONS[kind](random, (1, 3, 32, 32))
    unit = (direction / direction.std())[0].transpose(1, 2, 0)

    def at(strength):
        return np.clip(clean + np.clip(np.rint(strength * unit), -16, 16), 0, 255).astype(np.uint8)

    reachable = [lower_ssim(clean, at(strength)) for strength in np.geomspace(0.1, 1e4, 120)]
    (attacked,) = fit([clean], direction, Budget())
    assert lower_ssim(clean, attacked) <= [s for s in reachable if s >= 0.95][-1] + 5e-4


@pytest.mark.parametrize("seed", range(10))
def test_a_small_proposal_holds_on_the_file_and_at_its_own_size(seed):
    random = np.random.default_rng(seed)
    size = tuple(random.integers(33, 140, 2).tolist())
    small = scaled_size(size, 32)
    clean = textured(random, *size, random.uniform(0, 60))
    (attacked,) = fit([clean], random.standard_normal((1, 3, *small)), budget_of(0.95, 16.0))
    shrunk = [np.asarray(PIL.Image.fromarray(r).resize(small[::-1])) for r in (clean, attacked)]
    assert 0.95 <= min(lower_ssim(clean, attacked), lower_ssim(*shrunk)) < 0.955
    assert max(largest_change(clean, attacked), largest_change(*shrunk)) <= 16


@pytest.mark.parametrize("seed", range(4))
def test_a_smooth_proposal_uses_up_the_budget_of_a_photo_whose_clips_are_lowered(seed):
    random = np.random.default_rng(seed)
    clean = textured(random, 150, 200, contrast=8)
    (attacked,) = fit([clean], DIRECTIONS["smooth"](random, (1, 3, 96, 128)), Budget())
    shrunk = [np.asarray(PIL.Image.fromarray(r).resize((128, 96))) for r in (clean, attacked)]
    assert 0.95 <= min(lower_ssim(clean, attacked), lower_ssim(*shrunk)) < 0.952


class MinPsnr(Limit):
    name = "min_psnr"
    perfect_score = 100

    def measure(self, clean, attacked):
        return psnr(clean, attacked).clip(max=100)


@pytest.mark.parametrize("floor", [20, 36, 44])
@pytest.mark.parametrize("small", [(64, 80), (32, 40)])
def test_the_tightest_of_several_limits_is_used_up_and_none_is_broken(floor, small):
    random = np.random.default_rng(floor)
    clean, budget = textured(random, 64, 80), Budget((*Budget().limits, MinPsnr(floor)))
    (attacked,) = fit([clean], random.standard_normal((1, 3, *small)), budget)
    shrunk = [np.asarray(PIL.Image.fromarray(r).resize(small[::-1])) for r in (clean, attacked)]
    decibels = min(peak_signal_noise_ratio(clean, attacked), peak_signal_noise_ratio(*shrunk))
    ssim = min(lower_ssim(clean, attacked), lower_ssim(*shrunk))
    assert decibels >= floor
    assert ssim >= 0.95
    assert decibels < floor + 0.4 or ssim < 0.955


@pytest.mark.parametrize("grain", [0, 1, 3])
def test_float32_torchmetrics_agrees_on_bright_flat_images(grain):
    random = np.random.default_rng(0)
    levels = np.arange(200, 256).reshape(-1, 1, 1, 1)
    rasters = (levels - random.integers(grain + 1, size=(len(levels), 32, 32, 3))).astype(np.uint8)
    for clean, image in zip(rasters, zqba.perturb(rasters).images, strict=True):
        assert 0.95 <= lower_ssim(clean, image.pixels) < 0.955


def test_goes_to_the_clip_where_ssim_never_binds():
    random = np.random.default_rng(0)
    clean = random.choice([20, 235], (32, 32, 3)).astype(np.uint8)
    (attacked,) = fit([clean], random.standard_normal((1, 3, 32, 32)), Budget())
    assert np.mean(np.abs(attacked.astype(int) - clean) == 16) > 0.99


def test_a_cap_of_zero_leaves_a_photo_as_it_is():
    random = np.random.default_rng(0)
    clean, direction = textured(random, 40, 40), random.standard_normal((1, 3, 20, 20))
    assert np.array_equal(fit([clean], direction, Budget(), max_strength=0)[0], clean)


def test_stops_at_the_proposals_own_cap():
    random = np.random.default_rng(0)
    clean = textured(random, 40, 40)
    (attacked,) = fit([clean], random.standard_normal((1, 3, 40, 40)), Budget(), max_strength=2)
    assert (attacked.astype(int) - clean).std() == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize(
    ("budget", "value"),
    [
        (Budget(), 0.0),
        (Budget(), np.nan),
        (budget_of(min_ssim=1), None),
        (budget_of(max_linf=0), None),
    ],
)
def test_changes_nothing_without_a_direction_or_a_budget(budget, value):
    random = np.random.default_rng(0)
    clean = textured(random, 20, 20)
    shape = (1, 3, 20, 20)
    direction = random.standard_normal(shape) if value is None else np.full(shape, value)
    assert np.array_equal(fit([clean], direction, budget)[0], clean)


@pytest.mark.parametrize("limits", [(95, 16), (float("nan"), 16), (0.95, 8 / 255), (0.95, -1)])
def test_refuses_limits_in_other_units(limits):
    with pytest.raises(InputError):
        budget_of(*limits)
