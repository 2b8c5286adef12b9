import random as python_random
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch
from support import largest_change, lower_ssim, textured

import zqba
from zqba.attacks.banks.storage import shipped_bank
from zqba.attacks.config import AttackConfig
from zqba.attacks.refined import refined
from zqba.attacks.selection import random_other_map
from zqba.budget import Budget
from zqba.core.images import Label, Picture
from zqba.models.runtime import Runtime
from zqba.models.surrogates.objectives import OwnClasses
from zqba.models.surrogates.surrogate import Surrogate


def attacked(rasters, **options):
    return [image.pixels for image in zqba.perturb(rasters, **options).images]


def chosen_map(bank, raster):
    index = random_other_map(bank, Picture("000000", None, raster), seed=0)
    return bank.maps[index].permute(1, 2, 0).double().numpy()


@pytest.mark.parametrize("attack", ["zqba", "noise", "checkerboard"])
def test_every_size_is_kept_and_the_budget_is_held_and_used(guided_bank, attack):
    random = np.random.default_rng(0)
    rasters = [textured(random, *size, 12) for size in [(24, 24), (11, 50), (37, 29), (24, 24)]]
    done = zqba.perturb(rasters, attack=attack, bank=guided_bank, weight=4)
    for clean, image in zip(rasters, done.images, strict=True):
        assert image.pixels.shape == clean.shape
        assert image.ssim == pytest.approx(lower_ssim(clean, image.pixels), abs=1e-4)
        assert 0.95 <= lower_ssim(clean, image.pixels) < 0.951
        assert image.linf == largest_change(clean, image.pixels) <= 16
        error = np.mean((clean.astype(float) - image.pixels) ** 2)
        assert image.psnr == pytest.approx(10 * np.log10(255**2 / error))


def test_zqba_is_the_papers_formula_where_the_budget_does_not_bind(guided_bank, data):
    clean = data[0][0]
    image_map = chosen_map(guided_bank, clean)
    expected = clean + 255 * 0.4 * 0.1 * (image_map - image_map.mean()) / image_map.std()
    (image,) = attacked([clean], bank=guided_bank, min_ssim=0, max_linf=255)
    assert np.abs(image - expected.clip(0, 255)).max() <= 0.501


def test_zqba_released_is_the_authors_arithmetic(guided_bank, data):
    clean = data[0][0]
    image_map = chosen_map(guided_bank, clean)
    standardised = (image_map - image_map.mean()) / (image_map.std() + 1e-5) * 0.1 + 0.5
    blend = clean / 255 + 0.4 * np.uint8(standardised.clip(0, 1) * 255) / 255
    (image,) = attacked([clean], attack="zqba-released", bank=guided_bank)
    assert np.abs(image - 255 * blend / blend.max()).max() <= 0.501
    assert lower_ssim(clean, image) < 0.95


def test_weight_zero_changes_nothing(guided_bank, data):
    done = zqba.perturb(data[0], bank=guided_bank, weight=0)
    assert np.array_equal([image.pixels for image in done.images], data[0])
    assert {image.ssim for image in done.images} == {1}


def test_maps_come_evenly_from_all_other_classes(guided_bank, data):
    pictures = (Picture(str(number), Label(index=1), data[0][0]) for number in range(800))
    counts = np.bincount([random_other_map(guided_bank, p, seed=0) for p in pictures])
    own_class = np.array([label.index == 1 for label in guided_bank.labels])
    assert counts[own_class].sum() == 0
    assert counts[~own_class].min() > 70


def test_without_labels_only_the_images_own_map_is_left_out(net, data):
    bank = zqba.bank(data[0][:3], net)
    renamed = (Picture(f"copy {number}", None, data[0][1]) for number in range(50))
    assert {random_other_map(bank, picture, seed=0) for picture in renamed} == {0, 2}


def test_a_bank_of_the_images_own_class_is_an_error(net, data):
    bank = zqba.bank(data[0][:3], net, labels=["cat"] * 3)
    with pytest.raises(zqba.InputError, match="at least two classes"):
        attacked(data[0][5:6], bank=bank, labels=["Cat"])


@pytest.mark.parametrize("attack", ["zqba", "zqba-released", "learned", "noise", "checkerboard"])
def test_batching_changes_no_pixel(guided_bank, data, monkeypatch, attack):
    bank = None if attack == "learned" else guided_bank
    together = attacked(data[0], attack=attack, bank=bank)
    for images in (1, 7):
        monkeypatch.setattr("zqba.data.streaming.CHUNK_IMAGES", images)
        assert np.array_equal(attacked(data[0], attack=attack, bank=bank), together)


@pytest.mark.parametrize("batch_size", [2, None])
def test_images_of_several_sizes_share_passes_and_get_what_they_would_alone(net, data, batch_size):
    rasters = [raster[: 20 + i % 3 * 2] for i, raster in enumerate(data[0][:7])]
    pictures = [Picture(str(i), None, raster) for i, raster in enumerate(rasters)]
    model = zqba.Model(net, zqba.Preprocessing(resize=20, crop=18))
    surrogate = Surrogate(model, rasters[0], Runtime("cpu", batch_size, "fp32"))
    surrogates = {surrogate: OwnClasses({})}
    config = AttackConfig(Budget(), steps=2, bank=shipped_bank(20), surrogates=surrogates)
    with mock.patch.object(surrogate, "gradient", wraps=surrogate.gradient) as passes:
        together = refined(pictures, config)
    assert passes.call_count == (8 if batch_size else 2)
    for picture, direction in zip(pictures, together, strict=True):
        assert torch.allclose(direction, refined([picture], config)[0], atol=0.01)


def test_the_order_of_files_changes_no_pixel(project, guided_bank):
    files = sorted(project.glob("images/*/*.png"))
    from_folder = attacked("images", attack="zqba", bank=guided_bank, use_labels=False)
    assert np.array_equal(attacked(files[::-1], attack="zqba", bank=guided_bank)[::-1], from_folder)


@pytest.mark.parametrize("attack", ["zqba", "noise"])
def test_the_seed_decides(guided_bank, data, attack):
    first, second = (attacked(data[0], attack=attack, bank=guided_bank, seed=s) for s in (0, 1))
    assert not np.array_equal(first, second)


def test_the_callers_random_state_is_untouched(project):
    def states():
        return (
            python_random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
        )

    before = states()
    bank = zqba.bank("images", "models.py:surrogate")
    zqba.evaluate("images", "models.py:target", bank=bank, limit=3)
    assert states() == before


def test_calls_from_several_threads_agree_and_keep_their_cores(data):
    def call(number):
        time.sleep(number / 100)
        done = zqba.perturb(data[0] * 8, progress=False)
        return np.stack([image.pixels for image in done.images]).tobytes(), torch.get_num_threads()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(call, range(4))) == {call(0)}
