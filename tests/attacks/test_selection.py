from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from scipy.stats import pearsonr
from support import grainy_rasters, skimage_ssim, textured

import zqba
from zqba.attacks.banks.similarity import SIMILARITIES
from zqba.attacks.config import AttackConfig
from zqba.attacks.selection import select_maps
from zqba.budget import Budget
from zqba.budget.ssim import inner_ssim
from zqba.budget.ssim.pairwise import estimated_ssim
from zqba.core.images import Batch, Label, Picture, stack

REFERENCES = {
    "rmse": lambda a, b: -np.sqrt(np.mean((a.astype(float) - b) ** 2)),
    "ssim": skimage_ssim,
    "pearson": lambda a, b: pearsonr(a.ravel().astype(float), b.ravel().astype(float)).statistic,
}


@pytest.mark.parametrize("metric", SIMILARITIES)
def test_all_pairs_equal_the_reference(metric):
    random = np.random.default_rng(0)
    rasters = [textured(random, 32, 32, c, level) for c in (3, 70) for level in (10, 128, 245)]
    pixels = stack(rasters)
    expected = [[REFERENCES[metric](a, b) for b in rasters[1:]] for a in rasters[:4]]
    found = SIMILARITIES[metric](pixels[:4], pixels[1:]).numpy()
    if metric == "ssim":
        assert found == pytest.approx(np.array(expected), abs=0.05)
        found = np.array([inner_ssim(pixels[[row] * 5], pixels[1:]) for row in range(4)])
    assert found == pytest.approx(np.array(expected), abs=1e-4)


@pytest.mark.parametrize("smoothness", [0, 2])
@pytest.mark.parametrize(("end", "sign"), [("most", 1), ("least", -1)])
def test_the_choice_by_ssim_is_that_of_measuring_every_pair(smoothness, end, sign):
    """Smooth images are estimated well, and most are ruled out. Noise is estimated badly."""
    noise = np.random.default_rng(0).standard_normal((1020, 32, 32, 3))
    smooth = gaussian_filter(noise, smoothness, axes=(1, 2))
    rasters = (128 + 40 * smooth / smooth.std()).clip(0, 255).astype(np.uint8)
    images, sources = rasters[:20], stack(np.tile(rasters[20:], (2, 1, 1, 1)))
    labels = [Label(index=number % 2) for number in range(len(sources))]
    bank = zqba.Bank(
        kind="guided",
        maps=sources.float(),
        labels=labels,
        source_digests=[""] * len(sources),
        provenance={"surrogates": []},
        thumbnails=sources,
    )
    batch = Batch([Picture("", labels[1], raster) for raster in images], stack(images))
    allowed = sources[:1000:2]  # Of the other class. Of two equal sources, the first wins.
    merits = [sign * inner_ssim(image.expand_as(allowed), allowed) for image in batch.pixels]
    chosen = select_maps(batch, AttackConfig(Budget(), bank=bank, select=f"{end}-similar-ssim"))
    assert chosen == [2 * row.argmax() for row in merits]


def test_thumbnails_of_another_size_are_refused():
    with pytest.raises(ValueError, match="Cannot compare"):
        estimated_ssim(*torch.zeros(2, 1, 3, 16, 16, dtype=torch.uint8))


@pytest.fixture(scope="module")
def sources(net):
    rasters, labels = grainy_rasters(15, seed=5, size=(32, 32))
    return rasters, labels, zqba.bank(rasters, net, labels=labels)


@pytest.mark.parametrize("metric", SIMILARITIES)
@pytest.mark.parametrize(("end", "choose"), [("most", max), ("least", min)])
def test_the_map_is_that_of_the_most_or_least_similar_image_of_another_class(
    sources, tmp_path, metric, end, choose
):
    rasters, labels, bank = sources
    zqba.save_bank(bank, tmp_path / "bank", thumbnails=True)
    options = {"labels": labels[:4], "select": f"{end}-similar-{metric}"}
    done = zqba.perturb(rasters[:4], bank=tmp_path / "bank", **options)
    for clean, label, image in zip(rasters, labels, done.images, strict=False):
        others = (index for index in range(len(bank)) if labels[index] != label)
        expected = choose(others, key=lambda index: REFERENCES[metric](clean, rasters[index]))
        change = (image.pixels.astype(float) - clean).transpose(2, 0, 1).ravel()
        assert np.corrcoef(change, bank.maps.flatten(1))[0, 1:].argmax() == expected


def test_without_labels_the_most_similar_image_is_not_the_image_itself(sources):
    rasters, _, bank = sources
    (image,) = zqba.perturb(rasters[0], bank=bank, select="most-similar-rmse").images
    change = (image.pixels.astype(float) - rasters[0]).transpose(2, 0, 1).ravel()
    assert np.corrcoef(change, bank.maps.flatten(1))[0, 1:].argmax() != 0


def test_a_bank_without_thumbnails_still_selects_at_random(sources):
    rasters, _, bank = sources
    older = replace(bank, thumbnails=None)
    assert zqba.perturb(rasters[0], bank=older).images[0].linf > 0
    with pytest.raises(zqba.InputError, match="no thumbnails"):
        zqba.perturb(rasters[0], bank=older, select="least-similar-ssim")
