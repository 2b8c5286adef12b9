"""The benchmarks reach into the package, so they break when it changes. Nothing is timed here."""

import importlib

import numpy as np
import pytest
from support import ROOT, write_class_folders

import zqba


@pytest.fixture
def benchmark_module(monkeypatch):
    pytest.importorskip("torchattack")
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


def test_the_strength_table_gets_our_rows_and_theirs(
    benchmark_module, net, other_net, data, capsys
):
    classes = "red", "green", "blue"
    images = benchmark_module("image_sets").ImageSet(data[0], [classes[i] for i in data[1]])
    models = {"other": zqba.Model(other_net, classes=classes)}
    table = benchmark_module("strength").Table(images, models, net, limit=2)
    table.ours("refined", surrogate=net, steps=3)
    table.theirs("DI-FGSM")
    rows = [line.split(" | ")[:3] for line in capsys.readouterr().out.splitlines()[3:]]
    assert rows == [
        ["| refined", "2", "3"],
        ["| DI-FGSM", "2", "10"],
        ["| DI-FGSM on our surrogates", "2", "24"],
    ]


def test_the_speed_table_gets_its_ratios(benchmark_module, net, data, capsys):
    benchmark_module("speed")  # It imports most of the others, and so fails if one of them does.
    refined_speed = benchmark_module("refined_speed")
    refined_speed.beside_di_fgsm("tiny", net, np.stack(data[0][:2]), "cpu", batch=2)
    assert capsys.readouterr().out.startswith("| `refined`, tiny |")


def test_the_targeted_table_counts_images_that_land_in_each_class(
    benchmark_module, net, other_net, data, capsys
):
    classes = "red", "green", "blue"
    images = benchmark_module("image_sets").ImageSet(data[0], [classes[i] for i in data[1]])
    target, surrogate = (zqba.Model(network, classes=classes) for network in (other_net, net))
    table = benchmark_module("targeted_table").TargetedTable(
        images, {"other": target}, 1, [surrogate]
    )
    table.ours("refined", 10)
    table.di_fgsm("DI-FGSM", 2)
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[:3] for row in rows] == [["| `refined`", "3", "10"], ["| DI-FGSM", "3", "2"]]
    assert rows[0][3] == "100.0"


def test_the_photo_table_sets_each_tool_beside_pillow(
    benchmark_module, monkeypatch, data, tmp_path, capsys
):
    photo_speed = benchmark_module("photo_speed")
    monkeypatch.setattr(  # The real command would take seconds to start.
        photo_speed, "zqba_command", lambda _, folder, __, out: zqba.perturb(folder, output=out)
    )
    write_class_folders(tmp_path / "tiles", data[0][:2], data[1][:2])
    folder = photo_speed.write_mosaics(tmp_path / "tiles", 2, (40, 30), tmp_path / "mosaics")
    photo_speed.beside_pillow("them", folder, tmp_path)
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()]
    assert [row[0] for row in rows] == ["| 2 of them"] * 4
    assert rows[2][5] == rows[3][6] == "1.00x"
