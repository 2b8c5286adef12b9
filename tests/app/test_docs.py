"""Runs every `zqba` command and every Python block of the manual, a page at a time."""

import re
import sys

import numpy as np
import pytest
import torch
from stub_server import serving
from support import ROOT, export_onnx, textured, write_class_folders

from zqba.models.sources import load_model

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PETS = "cat", "dog", "fox"
MODEL_FILE = f"""
import torch, zqba

def build():
    colours = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    return zqba.Model(colours, classes={PETS})

retrained = build
"""


def examples(page):
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "python":
            yield language, block
        yield from (("sh", line) for line in re.findall(r"^zqba ([^#\n]+)", block, re.MULTILINE))


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    """What the manual takes a user to have. Each pet is a colour."""
    folder, random = tmp_path_factory.mktemp("docs"), np.random.default_rng(0)
    tints = np.tile(np.eye(3, dtype=np.uint8) * 90, (10, 1))
    rasters = [textured(random, 40, 50, 10, 80) + tint for tint in tints]
    write_class_folders(folder / "photos", rasters, PETS * 10)
    (folder / "names.txt").write_text("\n".join(PETS))
    rows = (f"{path.name},{path.parent.name}\n" for path in folder.glob("photos/*/*"))
    (folder / "labels.csv").write_text("".join(rows))
    (folder / "model.py").write_text(MODEL_FILE)
    network, example = load_model(f"{folder}/model.py:build").network, torch.rand(2, 3, 224, 224)
    export_onnx(network, folder / "model.onnx", example)
    torch.export.save(torch.export.export(network, (example,)), folder / "model.pt2")
    with serving(network) as server:
        yield folder, server.server_port


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda p: p.name)
def test_the_examples_run(page, workplace, monkeypatch, run_command, pretrained):
    folder, port = workplace
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "model", raising=False)
    for language, example in examples(page):
        for name in re.findall(r"timm:[\w.]+", example):
            pretrained(name)
        if language == "python":
            exec(example, {})
        else:
            run_command(example.replace("localhost:8080", f"127.0.0.1:{port}"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
