import numpy as np
import pytest
import torch
from authors_metric import authors_jod
from support import largest_change, lower_ssim, textured

from zqba import InputError
from zqba.attacks import ATTACKS
from zqba.attacks.banks.storage import shipped_bank
from zqba.attacks.config import AttackConfig
from zqba.budget import Budget, Proposal, visibility
from zqba.budget.min_jod import MinJod
from zqba.budget.min_ssim import MinSsim
from zqba.core.images import Batch, Picture, stack, unstack
from zqba.core.samples import Samples
from zqba.evaluation.adversary import Adversary


def with_floor(floor):
    return Budget().with_limit(MinJod(floor))


def perturb(attack, picture, budget):
    config = AttackConfig(budget, bank=shipped_bank(min(picture.raster.shape[:2])))
    (attacked,), measures = Adversary(ATTACKS[attack], config).perturb([picture])
    return attacked.raster, measures


@pytest.fixture
def measured(monkeypatch):
    """Gets an item for each image that the metric is run on."""
    calls, score = [], visibility.score
    monkeypatch.setattr(visibility, "score", lambda *pair: calls.append(None) or score(*pair))
    return calls


@pytest.mark.parametrize("attack", ["learned", "noise"])
@pytest.mark.parametrize(
    ("size", "shown"),
    [((32, 32), (256, 256)), ((256, 300), None), ((400, 300), None), ((300, 2400), (240, 1920))],
)
def test_the_floor_holds_and_is_used_up_in_few_measurements(attack, size, shown, measured):
    clean = textured(np.random.default_rng(0), *size, contrast=15)
    attacked, measures = perturb(attack, Picture("0", None, clean), with_floor(9.9))
    score = authors_jod(clean, attacked, shown)
    assert 9.9 <= score < 9.91
    assert measures["jod"] == pytest.approx([score], abs=1e-4)
    assert lower_ssim(clean, attacked) >= 0.95
    assert largest_change(clean, attacked) <= 16
    assert len(measured) <= 9


@pytest.mark.parametrize("level", [0, 128, 255])
@pytest.mark.parametrize("attack", ["learned", "checkerboard"])
def test_the_floor_holds_on_flat_images_where_rounding_makes_steps(attack, level):
    clean = np.full((32, 32, 3), level, np.uint8)
    attacked, _ = perturb(attack, Picture("0", None, clean), with_floor(9.8))
    assert authors_jod(clean, attacked, (256, 256)) >= 9.8


def test_the_floor_holds_on_a_grey_image_with_alpha():
    grey = textured(np.random.default_rng(0), 256, 256, contrast=15)[..., :1]
    samples = Samples(grey, np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None], grey.shape))
    clean = samples.raster()
    attacked, _ = perturb("learned", Picture("0", None, clean, samples=samples), with_floor(9.95))
    saved = samples.changed_to(attacked)
    assert saved.colour.shape == grey.shape
    assert 9.95 <= authors_jod(clean, saved.raster()) < 9.96


def test_a_floor_that_does_not_bind_changes_nothing_and_costs_little(measured):
    picture = Picture("0", None, textured(np.random.default_rng(0), 256, 256, contrast=15))
    usual, measures = perturb("noise", picture, Budget())
    assert "jod" not in measures
    assert not measured
    assert np.array_equal(perturb("noise", picture, with_floor(5))[0], usual)
    assert len(measured) <= 3


def test_the_floor_alone_can_bound_a_change():
    random = np.random.default_rng(0)
    clean = textured(random, 256, 256, contrast=15)
    direction = torch.from_numpy(random.standard_normal((1, 3, 256, 256), np.float32))
    budget = with_floor(9.8).with_limit(MinSsim(0))
    (attacked,) = unstack(budget.fit(Batch([], stack([clean])), Proposal(direction)))
    assert 9.8 <= authors_jod(clean, attacked) < 9.81


def test_a_large_photo_uses_the_floor_up_although_shrinking_overshoots_its_clipped_change():
    clean = np.full((512, 512, 3), 128, np.uint8)
    clean[224:288, 224:288] = textured(np.random.default_rng(1), 64, 64, contrast=60)
    attacked, _ = perturb("learned", Picture("0", None, clean), with_floor(9.8))
    assert 9.8 <= authors_jod(clean, attacked) < 9.82


def test_a_fit_that_breaks_the_floor_is_caught(monkeypatch):
    monkeypatch.setattr(MinJod, "allowance", lambda _, clean: np.ones(len(clean)))
    picture = Picture("0", None, textured(np.random.default_rng(0), 32, 32))
    with pytest.raises(RuntimeError, match=r"min_jod of 9\.8"):
        perturb("noise", picture, with_floor(9.8))


@pytest.mark.parametrize("floor", [-1, 98, float("nan")])
def test_refuses_a_floor_in_other_units(floor):
    with pytest.raises(InputError, match="between 0 and 10"):
        MinJod(floor)
