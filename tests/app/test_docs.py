"""Runs every `zqba` command and every Python block of the manual, a page at a time.

A command after a `$` prompt is only shown, since it needs a cluster, a large download or hours.
"""

import logging
import re
import runpy
import sys

import numpy as np
import pytest
import timm
import torch
from stub_server import serving
from support import ROOT, export_onnx, textured, write_class_folders

import zqba

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
PETS = "cat", "dog", "fox"
MODEL_FILE = f"""
import torch, zqba

def build():
    colours = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    return zqba.Model(colours, classes={PETS})

retrained = build
"""


def examples(page):
    if page.name == "contributing.md":  # Its examples extend zqba, and have a test of their own.
        return
    for language, block in re.findall(r"```(\w+)\n(.*?)```", page.read_text("utf-8"), re.DOTALL):
        if language == "python":
            yield language, block
        lines = re.findall(r"^zqba ([^#\n]+)", block, re.MULTILINE)
        yield from (("sh", line.strip()) for line in lines)


def write_project(folder):
    """The images and the model that every example takes a user to have. Each pet is a colour."""
    random = np.random.default_rng(0)
    tints = np.tile(np.eye(3, dtype=np.uint8) * 90, (10, 1))
    rasters = [textured(random, 40, 50, 10, 80) + tint for tint in tints]
    write_class_folders(folder / "photos", rasters, PETS * 10)
    (folder / "names.txt").write_text("\n".join(PETS))
    (folder / "model.py").write_text(MODEL_FILE)
    return folder


def enter(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "model", raising=False)


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    """The project, with the other files that the manual names, and a server for its model."""
    folder = write_project(tmp_path_factory.mktemp("docs"))
    rows = (f"{path.name},{path.parent.name}\n" for path in folder.glob("photos/*/*"))
    (folder / "labels.csv").write_text("".join(rows))
    network = runpy.run_path(folder / "model.py")["build"]().network
    example = torch.rand(2, 3, 224, 224)
    export_onnx(network, folder / "model.onnx", example)
    torch.export.save(torch.export.export(network, (example,)), folder / "model.pt2")
    fine_tuned = timm.create_model("efficientnet_b0", num_classes=len(PETS))
    torch.save(fine_tuned.state_dict(), folder / "best.pth")
    with serving(network) as server:
        yield folder, server.server_port


@pytest.fixture(scope="module")
def finished():
    """The commands that have run. Several pages start from the same one, and it takes a while."""
    return set()


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda p: p.name)
def test_the_examples_run(page, workplace, finished, monkeypatch, run_command):
    folder, port = workplace
    enter(folder, monkeypatch)
    logger = logging.getLogger("zqba")
    for setting in ("handlers", "propagate"):  # One example sets these.
        monkeypatch.setattr(logger, setting, getattr(logger, setting))
    for language, example in examples(page):
        if language == "python":
            exec(example, names := {})
            if "def build" in example:
                assert zqba.check("photos", names["build"]()).targets[0].outputs == len(PETS)
        elif example not in finished:
            run_command(example.replace("localhost:8080", f"127.0.0.1:{port}"))
            finished.add(example)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
