import io
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
import torch
from authors_metric import authors_jod
from scipy.ndimage import gaussian_filter
from support import textured

from zqba.budget.visibility import jod
from zqba.budget.visibility.jpeg import JpegScale
from zqba.budget.visibility.norm import VisibilityNorm
from zqba.core.images import stack


def blotchy(random, raster, levels):
    """Blotches that grow with the image, so that they survive shrinking."""
    blotches = PIL.Image.fromarray(random.standard_normal((40, 40)).astype(np.float32))
    change = levels * np.asarray(blotches.resize(raster.shape[1::-1]))[..., None] * [1, 0.7, 0.2]
    return np.clip(raster + change, 0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("size", "shown"),
    [
        ((256, 256), (256, 256)),
        ((301, 277), (301, 277)),
        ((32, 48), (256, 384)),
        ((2160, 400), (1080, 200)),
        ((300, 3840), (150, 1920)),
        ((12, 480), (48, 1920)),
        ((11, 9600), (8, 1920)),
    ],
)
def test_agrees_with_the_authors_package_at_the_size_on_the_display(size, shown):
    random = np.random.default_rng(0)
    clean = textured(random, *size, contrast=10)
    changed = blotchy(random, clean, 6)
    expected = authors_jod(clean, changed, shown)
    assert expected < 9.95
    assert jod(stack([clean]), stack([changed])) == pytest.approx([expected], abs=1e-4)


def test_a_score_depends_on_neither_the_batch_nor_the_callers_autocast():
    random = np.random.default_rng(0)
    clean = [textured(random, 32, 32) for _ in range(3)]
    changed = [
        blotchy(random, raster, levels) for raster, levels in zip(clean, (0, 3, 9), strict=True)
    ]
    together = jod(stack(clean), stack(changed))
    assert together[0] == 10 > together[1] > together[2]
    with torch.autocast("cpu", torch.bfloat16):
        assert jod(stack(clean[2:]), stack(changed[2:])) == pytest.approx(together[2:], abs=1e-5)


@pytest.mark.parametrize("tint", [(1, 1, 1), (1, -1, 0), (0, 0, 3)])
@pytest.mark.parametrize("blur", [0.7, 4])
@pytest.mark.parametrize(("side", "shown"), [(256, 256), (128, 384), (32, 256)])
def test_the_norm_is_close_to_what_the_authors_package_finds(side, shown, blur, tint):
    random = np.random.default_rng(0)
    clean = textured(random, side, side, contrast=25)
    grain = gaussian_filter(random.standard_normal((side, side)), blur)
    changed = (
        np.rint(clean + 3 * grain[..., None] / grain.std() * tint).clip(0, 255).astype("uint8")
    )
    norm = VisibilityNorm(stack([clean]), (shown, shown), torch.device("cpu"))
    expected = norm.at_jod(authors_jod(clean, changed, (shown, shown)))
    assert 0.8 < norm(stack([changed]).float() - stack([clean])).item() / expected < 1.6


@pytest.mark.parametrize("quality", [20, 75, 90])
def test_a_jpegs_own_score_gives_back_its_quality(quality):
    random = np.random.default_rng(0)
    rasters = [textured(random, *size, contrast=12) for size in [(256, 256), (260, 300)]]
    scores = []
    for raster in rasters:
        PIL.Image.fromarray(raster).save(file := io.BytesIO(), "JPEG", quality=quality)
        scores.append(authors_jod(raster, np.asarray(PIL.Image.open(file))))
    scale = JpegScale(rasters)
    assert [scale.quality_like(score) for score in (0, np.mean(scores), 10)] == [5, quality, 100]


def test_the_package_loads_only_when_used_and_leaves_the_process_as_it_was(tmp_path):
    (tmp_path / "interp.py").write_text("mine = True")
    (tmp_path / "video_source.py").write_text("mine = True")
    (tmp_path / "cvvdp_parameters.json").write_text("{}")
    script = """
import logging, os, sys, warnings
import interp, torch, torchvision
from zqba.budget.visibility import jod

os.environ |= {"HF_HUB_TOKEN": "mine", "CVVDP_PATH": "."}
def state():
    random = torch.get_rng_state().tolist()
    return random, dict(os.environ), repr((sys.path, logging.root.handlers, warnings.filters))

image, before = torch.randint(200, (1, 3, 32, 32), dtype=torch.uint8), state()
assert "pycvvdp" not in sys.modules
assert jod(image, image // 2)[0] < 10
assert state() == before
import video_source
assert video_source.mine and sys.modules["interp"] is interp
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr.decode()) == (0, "")
