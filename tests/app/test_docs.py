"""Runs every `zqba` command and Python block of the manual, and the examples in the docstrings.

A command after a `$` prompt is only shown, since it needs a cluster, a large download or hours.
"""

import doctest
import inspect
import logging
import re
import runpy
import shutil
import sys
from functools import cached_property

import numpy as np
import pytest
import timm
import torch
from stub_server import serving
from support import ROOT, export_onnx, textured, write_class_folders

import zqba
from zqba.core import defaults
from zqba.evaluation.hardening import job
from zqba.training import surrogates

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
PETS = "cat", "dog", "fox"
MODEL_FILE = f"""
import zqba
from torch import nn

def build():
    colours = nn.Sequential(nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return zqba.Model(colours, classes={PETS})

retrained = build

def trainable():
    head = nn.Linear(3, 3)
    nn.init.eye_(head.weight), nn.init.zeros_(head.bias)
    return zqba.Model(nn.Sequential(*build().network, head), classes={PETS})

def inspector():
    return zqba.Model(lambda x: 9 * (x[:, 0] - x[:, 1]).mean((1, 2)), classes=["sound", "faulty"])

def tagger():
    return zqba.Model(lambda x: 9 * (x.mean((2, 3)) - 0.45), classes={PETS})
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
    parts = [(raster, ("faulty", "sound")[i % 3]) for i, raster in enumerate(rasters) if i % 3 < 2]
    write_class_folders(folder / "parts", *zip(*parts, strict=True))
    (folder / "names.txt").write_text("\n".join(PETS))
    (folder / "model.py").write_text(MODEL_FILE)
    return folder


def enter(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "model", raising=False)
    # Strength is not what is tested here, so the smallest backbones and two passes will do.
    monkeypatch.setattr(surrogates, "BACKBONES", surrogates.BACKBONES[-1:])
    monkeypatch.setattr(job, "HARDENING_BACKBONES", job.HARDENING_BACKBONES[-1:])
    monkeypatch.setattr(defaults, "AUTO_PASSES", 2)


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    """The project, with the other files that the manual names, and a server for its model."""
    folder = write_project(tmp_path_factory.mktemp("docs"))
    rows = (f"{path.name},{path.parent.name}\n" for path in folder.glob("photos/*/*"))
    (folder / "labels.csv").write_text("".join(rows))
    tags = (
        f"{p.name},{p.parent.name}{'|dog' * (p.stem == '000')}\n" for p in folder.glob("photos/*/*")
    )
    (folder / "tags.csv").write_text("".join(tags))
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


def public_objects():
    """Yields each name that `zqba` exports with its object, and then a class's public members."""
    for name in zqba.__all__:
        yield name, (exported := getattr(zqba, name))
        for owner in exported.__mro__ if inspect.isclass(exported) else ():
            for member in vars(owner) if owner.__module__.startswith("zqba") else ():
                found = getattr(exported, member)
                is_code = inspect.isroutine(found) or isinstance(found, property | cached_property)
                if is_code and not member.startswith("_"):
                    yield f"{name}.{member}", found


def docstring_examples(name):
    text = inspect.getdoc(PUBLIC[name]) or ""
    return doctest.DocTestParser().get_doctest(text, {"zqba": zqba}, name, None, None)


def section(docstring, heading):
    """The indented text under a heading such as `Args:`, or "" if there is none."""
    found = re.search(rf"^{heading}:\n((?: .*\n|\n)*)", f"{docstring}\n", re.MULTILINE)
    return found[1].strip("\n") if found else ""


PUBLIC = dict(public_objects())
FUNCTIONS = [name for name in zqba.__all__ if not inspect.isclass(PUBLIC[name])]


@pytest.fixture(scope="module")
def project_with_runs(tmp_path_factory):
    folder = write_project(tmp_path_factory.mktemp("docstrings"))
    with pytest.MonkeyPatch.context() as monkeypatch:
        enter(folder, monkeypatch)
        for run, model in {"run": "build", "old": "build", "new": "retrained"}.items():
            zqba.evaluate("photos", f"model.py:{model}", attack="learned", output=run)
    return folder


@pytest.mark.parametrize("name", [name for name in PUBLIC if docstring_examples(name).examples])
def test_the_examples_in_docstrings_run(name, project_with_runs, tmp_path, monkeypatch):
    enter(shutil.copytree(project_with_runs, tmp_path / "project"), monkeypatch)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    runner, failures = doctest.DocTestRunner(verbose=False, optionflags=flags), []
    runner.run(docstring_examples(name), out=failures.append)
    assert not failures, "".join(failures)


@pytest.mark.parametrize("name", zqba.__all__)
def test_every_exported_name_has_an_example(name):
    assert ">>>" in section(inspect.getdoc(PUBLIC[name]), "Example")


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_documents_its_arguments_result_and_errors(name):
    docstring, signature = inspect.getdoc(PUBLIC[name]), inspect.signature(PUBLIC[name])
    documented = re.findall(r"^    \**(\w+):", section(docstring, "Args"), re.MULTILINE)
    assert sorted(documented) == sorted(signature.parameters)
    assert section(docstring, "Returns") or signature.return_annotation in (None, "None")
    assert section(docstring, "Raises")
