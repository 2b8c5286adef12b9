"""`refined` under a floor on JOD, and patterns that are learned to be faint."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
import stand_in_device
import torch
from authors_metric import authors_jod
from scipy.ndimage import gaussian_filter
from support import STORED, lower_ssim, pictures, textured
from torch.nn import functional as F
from torch.utils import backend_registration

import zqba
from zqba.attacks.banks import optimising
from zqba.attacks.banks.storage import shipped_bank
from zqba.budget import Budget, Proposal
from zqba.budget.min_jod import MinJod
from zqba.budget.shaping import shaping
from zqba.core.images import Batch, resize, stack, unstack


def attacked(rasters, **options):
    return [image.pixels for image in zqba.perturb(rasters, progress=False, **options).images]


def broad_colour(images):
    """A model that is most easily moved by broad patches of colour."""
    patches = F.avg_pool2d(images[:, :1] - images[:, 1:2], 8)
    score = 40 * patches.std(dim=(1, 2, 3))
    return torch.stack([torch.full_like(score, 3), score], dim=1)


@pytest.fixture(scope="module")
def small_photos():
    random = np.random.default_rng(0)
    return [textured(random, 64, 64, contrast=12) for _ in range(8)]


def test_steering_moves_a_model_further_than_scaling_down_does():
    random = np.random.default_rng(0)
    clean = textured(random, 256, 256, contrast=20)
    slope = torch.from_numpy(gaussian_filter(random.standard_normal((3, 256, 256)), (0, 3, 3)))

    def linear(images):
        score = ((images - 0.5) * slope.float()).sum(dim=(1, 2, 3))
        return torch.stack([score + 1000, -score], dim=1)

    def push(raster):
        return -((stack([raster]).double() - stack([clean])) * slope).sum().item()

    (steered,) = attacked([clean], surrogate=linear, min_jod=9.8, steps=12)
    change = stack(attacked([clean], surrogate=linear, steps=12)).float() - stack([clean])
    budget = Budget().with_limit(MinJod(9.8))
    (scaled,) = unstack(budget.fit(Batch([], stack([clean])), Proposal(change)))
    assert authors_jod(clean, steered) >= 9.8
    assert push(steered) > 1.2 * push(scaled) > 0


@pytest.mark.parametrize(
    ("size", "shown", "look"),
    [
        ((11, 11), (256, 256), (30, 128)),
        ((24, 240), (192, 1920), (0, 255)),
        ((257, 259), None, (0, 0)),
        ((400, 330), None, (20, 128)),
    ],
)
def test_refined_holds_the_floor_on_flat_and_oddly_shaped_images(net, size, shown, look):
    clean = textured(np.random.default_rng(0), *size, *look)
    (image,) = attacked([clean], surrogate=net, min_jod=9.7, steps=3)
    assert (image != clean).any()
    assert authors_jod(clean, image, shown) >= 9.7
    assert lower_ssim(clean, image) >= 0.95
    assert (image == image[..., :1]).all() == (clean == clean[..., :1]).all()


def test_refined_under_a_floor_makes_the_same_choices_in_any_batch(net, data, monkeypatch):
    options = {"surrogate": net, "precision": "fp32", "steps": 3, "min_jod": 9.5}
    together = np.array(attacked(data[0][:3], **options))
    monkeypatch.setattr("zqba.data.streaming.CHUNK_IMAGES", 1)
    assert np.mean(attacked(data[0][:3], **options) != together) < 0.02


def test_learning_keeps_a_pattern_fainter_than_ssim_alone_would(small_photos, monkeypatch):
    def mean_jod():
        bank = zqba.bank(small_photos, broad_colour, maps="learned", steps=60, progress=False)
        return np.mean(
            list(map(authors_jod, small_photos, attacked(small_photos, bank=bank), strict=True))
        )

    penalised = mean_jod()
    monkeypatch.setattr(optimising.VisibilityPenalty, "weight", 0)
    assert penalised > mean_jod() + 0.3


def test_learning_under_a_floor_shows_the_surrogate_changes_at_it(small_photos, monkeypatch):
    seen, gradients_of = [], optimising.Gradients.of

    def witnessed(gradients, loss, probes, generators):
        seen.extend(unstack(probes[0].inputs.detach().mul(255).round().byte()))
        return gradients_of(gradients, loss, probes, generators)

    monkeypatch.setattr(optimising.Gradients, "of", witnessed)
    zqba.bank(small_photos[:1], broad_colour, maps="learned", steps=5, min_jod=9.8)
    assert 9.7 < authors_jod(small_photos[0], seen[-1], (256, 256)) < 9.95


def test_stopped_learning_resumes_with_its_penalty(small_photos, tmp_path, monkeypatch):
    def learn(name):
        options = {"maps": "learned", "steps": 14, "output": tmp_path / name, "progress": False}
        return zqba.bank(small_photos, broad_colour, **options).maps

    take_step, taken = optimising._PatternLearner.take_step, []

    def stop_once(learner, step):
        taken.append(step)
        if len(taken) == 7:
            raise KeyboardInterrupt
        take_step(learner, step)

    monkeypatch.setattr(optimising._PatternLearner, "take_step", stop_once)
    with pytest.raises(KeyboardInterrupt):
        learn("stopped")
    resumed = learn("stopped")
    assert taken[7] > 0
    assert torch.equal(resumed, learn("unbroken"))


def test_an_earlier_bank_keeps_its_shaping_and_its_digest(tmp_path):
    bank = zqba.load_bank(STORED / "0.3.0" / "learned.safetensors")
    assert bank.digest == "5e5c9786b1b03e1e"  # As 0.3.0 computes it.
    zqba.save_bank(replace(bank, scale=64, maps=resize(bank.maps, (64, 64))), tmp_path / "larger")
    larger, pixels = (
        zqba.load_bank(tmp_path / "larger"),
        stack([textured(np.random.default_rng(0), 64, 64)]),
    )
    direction = shaping(pixels, exponent=0.8, centre_bias=0.6) * larger.maps[0]
    expected = unstack(Budget().fit(Batch([], pixels), Proposal(direction)))
    label = bank.labels[0].name or bank.labels[0].index
    assert np.array_equal(attacked(unstack(pixels), bank=larger, labels=[label]), expected)


def test_grey_images_get_the_grey_pattern_and_others_do_not():
    colour = textured(np.random.default_rng(0), 256, 256, contrast=20)
    rasters, bank = [colour, colour[..., :1].repeat(3, axis=2)], shipped_bank(256)
    without = replace(bank, grey_map=None)
    ours, others = (attacked(rasters, bank=each) for each in (bank, without))
    assert np.array_equal(ours[0], others[0])
    assert np.array_equal(
        ours[1], attacked(rasters[1:], bank=replace(without, maps=bank.grey_map[None]))[0]
    )
    assert not np.array_equal(ours[1], others[1])
    assert bank.digest != without.digest


def test_the_shipped_pattern_is_faint_on_photos(shared):
    photos = pictures(shared / "photos/fit", limit=24)
    clean = [np.asarray(PIL.Image.fromarray(photo.raster).resize((256, 256))) for photo in photos]
    assert np.mean(list(map(authors_jod, clean, attacked(clean), strict=True))) > 8.9


def steer_and_learn_on(device, network, rasters):
    _registration = device == stand_in_device.NAME and stand_in_device.register()
    options = {"device": device, "precision": "fp32", "steps": 2}
    bank = zqba.bank(rasters, network, maps="learned", progress=False, **options)
    return bank.maps.numpy(), np.array(attacked(rasters, surrogate=network, min_jod=9.7, **options))


def test_another_device_agrees_with_the_cpu(net, small_photos):
    if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("this torch has no backends written in Python")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        there = pool.submit(
            steer_and_learn_on, stand_in_device.NAME, net, small_photos[:2]
        ).result()
    here = steer_and_learn_on("cpu", net, small_photos[:2])
    assert np.corrcoef(there[0].ravel(), here[0].ravel())[0, 1] > 0.99
    assert np.mean(there[1] != here[1]) < 0.02
