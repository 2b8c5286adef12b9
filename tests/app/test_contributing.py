"""The contributing page's additions, applied to a copy of the source and run in a new process."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, read_pngs, textured, write_class_folders

import zqba

PAGE = (ROOT / "docs/contributing.md").read_text("utf-8")
# Whatever the image, it ranks the classes in their own order.
MODEL = """
import torch, zqba

def build():
    ranking = lambda images: torch.tensor([3.0, 2.0, 1.0]) + images.mean((2, 3)) / 10
    return zqba.Model(ranking, classes=["cat", "dog", "fox"])
"""
RUN_ALL = """
import shlex, sys
from zqba.app.cli import app

for command in sys.argv[1:]:
    app(shlex.split(command), standalone_mode=False)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Where the page's commands have run."""
    folder, random = tmp_path_factory.mktemp("contributing"), np.random.default_rng(0)
    shutil.copytree(ROOT / "src", folder / "src")
    for path, code in re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE, re.DOTALL):
        assert not (folder / path).exists()
        (folder / path).write_text(code)
    for path, context, line in re.findall(r"```diff\n# (\S+)\n (.*\n)\+(.*\n)```", PAGE):
        before, after = (folder / path).read_text().split(context)
        (folder / path).write_text(before + context + line + after)
    rasters = [textured(random, 40, 50) for _ in range(6)]
    write_class_folders(folder / "photos", rasters, ["cat", "dog", "fox"] * 2)
    shutil.make_archive(folder / "photos", "zip", folder / "photos")
    (folder / "model.py").write_text(MODEL)
    commands = [
        command + " --no-checks" * command.startswith("evaluate")
        for command in re.findall(r"^zqba (.*)", PAGE, re.MULTILINE)
    ]
    environment = os.environ | {"PYTHONPATH": str(folder / "src")}
    subprocess.run(
        [sys.executable, "-c", RUN_ALL, *commands], cwd=folder, env=environment, check=True
    )
    return folder


def test_a_new_attack_is_fitted_to_the_budget_and_joins_the_worst_case(folder):
    run = zqba.load_run(folder / "stripes")
    assert "stripes" in run.worst_case[0].attacks
    assert run.results[0].ssim_min >= 0.95
    assert run.results[0].linf_max > 0


def test_a_new_limit_is_used_up_and_recorded(folder):
    clean, attacked = read_pngs(folder / "photos"), read_pngs(folder / "faint")
    for name, raster in clean.items():
        assert 1.95 < np.sqrt(np.mean((attacked[name] - raster.astype(float)) ** 2)) <= 2
    assert json.loads((folder / "faint/manifest.json").read_text())["attack"]["max_rmse"] == 2


def test_a_new_criterion_decides_accuracy_and_what_is_attacked(folder):
    usual, top_two = (zqba.load_run(folder / name) for name in ("stripes", "top"))
    assert usual.results[0].clean_accuracy == pytest.approx(1 / 3)
    assert top_two.worst_case[0].accuracy == pytest.approx(2 / 3)
    assert top_two.results[0].queries == 4 * 5


def test_a_new_source_of_models_gets_the_users_settings(folder):
    rows = zqba.load_run(folder / "colour").rows.to_pylist()
    clean = read_pngs(folder / "photos")
    for row in rows:
        assert row["label"] == ["cat", "dog", "fox"].index(row["image"].partition("/")[0])
        assert row["clean_prediction"] == clean[row["image"]].mean(axis=(0, 1)).argmax()
    assert len(rows) == 3 * 6


def test_a_new_source_of_images_gives_the_run_that_the_folder_does(folder):
    zipped, unpacked = (zqba.load_run(folder / name).rows for name in ("zipped", "stripes"))
    order = [("attack", "ascending"), ("image", "ascending")]
    assert zipped.sort_by(order) == unpacked.sort_by(order)
