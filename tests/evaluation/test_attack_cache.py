import copy
import os

import pytest
import torch
from support import contents

import zqba
from zqba.attacks import refined
from zqba.core import defaults
from zqba.evaluation import attack_cache


@pytest.fixture
def evaluate(tmp_path, data, net, other_net, monkeypatch):
    """Returns a run's rows, and how many images `refined` worked on."""
    attacked, start = [], refined._start

    def counted(batch, config):
        attacked.extend(batch.pictures)
        return start(batch, config)

    monkeypatch.setattr(refined, "_start", counted)
    usual = {"images": data[0][:18], "labels": data[1][:18], "target": other_net, "surrogate": net}
    usual |= {"steps": 2, "attack": "refined", "controls": False, "checks": False}

    def run(**options):
        attacked.clear()
        options = usual | {"progress": False, "cache": tmp_path / "cache"} | options
        return zqba.evaluate(**options).rows, len(attacked)

    return run


def test_a_new_model_reuses_the_attack_and_gets_the_same_run(evaluate, net, tmp_path):
    assert evaluate()[1] == 18
    assert evaluate(target=net, output=tmp_path / "reused")[1] == 0
    assert evaluate(target=net, output=tmp_path / "afresh", cache=None)[1] == 18
    assert contents(tmp_path / "reused") == contents(tmp_path / "afresh")


def test_nothing_is_reused_after_a_change_that_the_attack_depends_on(evaluate, data, net):
    evaluate()
    rasters, labels, nudged = copy.deepcopy(data[0][:18]), data[1][:18], copy.deepcopy(net)
    rasters[0][0, 0, 0] ^= 1
    with torch.no_grad():
        nudged.head.bias[0] += 1e-4
    for change in (
        {"images": rasters},
        {"labels": [1, *labels[1:]]},
        {"surrogate": nudged},
        {"steps": 3},
        {"seed": 1},
        {"max_linf": 8},
        {"toward": 0},
    ):
        rows, attacked = evaluate(**change)
        assert attacked == len(rows), change


def test_nothing_is_reused_after_the_code_has_changed(evaluate, tmp_path, monkeypatch):
    monkeypatch.setattr(attack_cache, "PACKAGE", tmp_path)
    monkeypatch.setattr(attack_cache, "_source_digest", attack_cache._source_digest.__wrapped__)
    for code in ("STEPS = 1", "STEPS = 2"):
        (tmp_path / "attack.py").write_text(code)
        assert evaluate()[1] == 18


def test_a_damaged_file_is_made_again(evaluate, tmp_path):
    rows, _ = evaluate()
    for file in tmp_path.glob("cache/*/*"):
        file.write_bytes(file.read_bytes()[:-1])
    again, attacked = evaluate()
    assert (again["ssim"], attacked) == (rows["ssim"], 18)


def test_the_folder_keeps_to_its_limit_and_to_its_own_files(evaluate, tmp_path, monkeypatch):
    monkeypatch.setattr(defaults, "CACHE_GIGABYTES", 32_000 / 10**9)  # Room for the first chunk.
    (tmp_path / "cache").mkdir()
    (notes := tmp_path / "cache/notes.step").write_bytes(bytes(50_000))
    assert [evaluate()[1] for _ in range(2)] == [18, 2]
    (old,) = tmp_path.glob("cache/*/*")
    for file in (old, notes):
        os.utime(file, (0, 0))
    assert [evaluate(seed=1)[1] for _ in range(2)] == [18, 2]
    assert (old.exists(), notes.exists()) == (False, True)


def test_a_cache_among_the_images_is_refused(project, net):
    with pytest.raises(zqba.InputError, match="Give --cache a folder apart"):
        zqba.evaluate("images", net, cache="images/cache")
