"""The benchmarks reach into the package, so they break when it changes. Nothing is timed here."""

import copy
import importlib
from pathlib import Path

import numpy as np
import pytest

import zqba
from zqba.datasets import open_images


@pytest.fixture
def benchmark_module(monkeypatch):
    for peer in ("torchattack", "pytorch_msssim"):
        pytest.importorskip(peer)
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module


def test_the_strength_table_gets_our_rows_and_theirs(
    benchmark_module, net, other_net, data, capsys
):
    images, models = open_images(data[0][:4], data[1][:4]), {"other": zqba.Model(other_net)}
    surrogate = zqba.Model(copy.deepcopy(net))
    table = benchmark_module("strength").Table(images, surrogate, models, ["learned", "MI-FGSM"])
    table.ours("learned", labelled=False)
    table.theirs(levels=4)
    rows = [line.split(" | ")[:2] for line in capsys.readouterr().out.splitlines()[2:]]
    assert rows == [["| learned", "0"], ["| MI-FGSM", "10"], ["| MI-FGSM, shaped", "10"]]


def test_the_speed_table_gets_its_ratios(benchmark_module, net, data, capsys):
    benchmark_module("speed").crafting_speed.refined("tiny", net, np.stack(data[0][:2]), batch=2)
    assert capsys.readouterr().out.startswith("| `refined`, tiny |")
