import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest
from support import STORED

import zqba
from zqba.app.paper import published, reproduction
from zqba.app.paper.claims import _is_lower
from zqba.app.paper.experiments import queries_to_match
from zqba.app.paper.profiles import PROFILES
from zqba.app.paper.reproduction import Reproduction
from zqba.app.paper.trials import Trial, one_query_trial
from zqba.core import defaults
from zqba.models.networks import NETWORKS, PAPER_NETWORKS
from zqba.training import muon, surrogates, trainer


@pytest.fixture(scope="module")
def smoke(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("smoke")
    with pytest.MonkeyPatch.context() as monkeypatch:  # Nothing here has to learn or be strong.
        monkeypatch.setattr(muon, "ITERATIONS", 0)
        coarse = replace(NETWORKS["resnet18"], has_small_stem=False)
        monkeypatch.setitem(NETWORKS, "resnet18", coarse)
        monkeypatch.setattr(trainer, "LEAST_STEPS_PER_EPOCH", 4)
        monkeypatch.setattr(surrogates, "BACKBONES", surrogates.BACKBONES[-1:])
        monkeypatch.setattr(defaults, "AUTO_PASSES", 1)
        zqba.reproduce("smoke", folder, data=shared)
    yield folder
    shutil.rmtree(folder)


def table(folder, name):
    with (folder / f"{name}.csv").open(encoding="utf-8") as file:
        return list(csv.reader(file))


def test_every_table_and_figure_is_on_a_page_that_warns_of_its_models(smoke):
    page = (smoke / "index.html").read_text(encoding="utf-8")
    assert "barely trained" in page
    for name in (*(f"table-{number}" for number in range(1, 7)), "figure-3", "figure-4"):
        assert f'id="{name}"' in page
        assert list(smoke.glob(f"{name}.*"))
    assert ["VGG19", "ours", *["not run"] * 3] in table(smoke, "figure-3")


def test_a_cell_is_what_evaluate_gives_for_the_stored_model_and_bank(smoke, shared):
    (result,) = zqba.evaluate(
        "cifar10:test",
        smoke / "models/cifar10-resnet18.safetensors",
        attack="zqba-released",
        bank=smoke / "banks/cifar10-mobilenetv2-gradient.safetensors",
        data=shared,
        limit=12,
        controls=False,
        checks=False,
    ).results
    header, *rows = table(smoke, "table-2")
    first = [row[0] for row in rows].index("CIFAR-10, ResNet-18")
    printed, released = (dict(zip(header, row, strict=True)) for row in rows[first : first + 2])
    assert printed["MobileNetV2"] == "73.07"
    assert printed["Δ"] == "-21.36"
    low, high = binomtest(round(12 * result.accuracy), 12).proportion_ci(method="wilson")
    reach = max(high - result.accuracy, result.accuracy - low)
    cell = f"{100 * result.accuracy:.1f} ±{100 * reach:.1f} ({result.ssim_mean:.3f})"
    assert released["MobileNetV2"] == cell
    assert released["ResNet-18"].endswith("†")
    assert released["VGG19"] == "not run"


def test_a_second_run_redoes_only_what_is_missing(smoke, shared, monkeypatch, run_command):
    before = (smoke / "index.html").read_bytes()
    steps = sorted((smoke / "steps").iterdir())
    next(step for step in steps if '"attack": "zqba"' in step.read_text()).unlink()
    redone, run = [], Reproduction._run
    monkeypatch.setattr(Reproduction, "_run", lambda *both: redone.append(both) or run(*both))
    for name in ("train", "take_maps"):
        monkeypatch.setattr(reproduction, name, None)
    run_command(f"reproduce --profile smoke --data {shared} -o {smoke}")
    assert len(redone) == 1
    assert (smoke / "index.html").read_bytes() == before


def test_a_long_query_attack_is_judged_by_the_labels(smoke, shared):
    noise = Trial("cifar10", "resnet18", "noise", few_images=True)
    square, control = (
        Reproduction(PROFILES["smoke"], smoke, shared, 0, None)._run(trial)
        for trial in (replace(noise, attack="square", queries=8), noise)
    )
    assert square.right_before == control.right_before


def test_a_step_that_was_cut_short_is_redone(smoke, shared):
    trial = one_query_trial("cifar10", "square")
    before = Reproduction(PROFILES["smoke"], smoke, shared, 0, None).measure(trial)
    for step in (smoke / "steps").iterdir():
        if '"attack": "square"' in (text := step.read_text()) and '"queries": 1,' in text:
            step.write_text(text[:-10])
    assert Reproduction(PROFILES["smoke"], smoke, shared, 0, None).measure(trial) == before


def test_a_folder_that_0_3_0_began_goes_on_without_redoing_its_steps(shared, tmp_path, monkeypatch):
    """It has one model, a tiny network that no ResNet could load, and two steps measured on it."""
    folder = shutil.copytree(STORED / "reproduction-0.3", tmp_path / "paper")

    def train(dataset, network, **options):
        raise InterruptedError(f"{network} on {dataset}")

    monkeypatch.setattr(reproduction, "train", train)
    with pytest.raises(InterruptedError, match="mobilenetv2 on cifar10"):
        zqba.reproduce("smoke", folder, data=shared)
    stored = Reproduction(PROFILES["smoke"], folder, shared, 0, None)
    assert stored.clean_accuracy("cifar10", "resnet18") == pytest.approx(100 / 12)
    assert stored.measure(one_query_trial("cifar10", "square")).right_after == "000010010000"


def test_other_settings_and_other_folders_are_refused(smoke, shared, tmp_path):
    with pytest.raises(zqba.InputError, match="differs in its seed"):
        zqba.reproduce("smoke", smoke, data=shared, seed=1)
    with pytest.raises(zqba.InputError, match="whole datasets"):
        zqba.reproduce("cpu", tmp_path, data=shared)
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(zqba.InputError, match=r"thesis\.txt"):
        zqba.reproduce("smoke", tmp_path, data=shared)


def test_the_full_profile_starts_only_efficientnet_from_pretrained_weights(tmp_path, monkeypatch):
    def train(_dataset, network, *, pretrained, **_):
        raise InterruptedError(f"{network} {pretrained}")

    monkeypatch.setattr(reproduction, "train", train)
    full = Reproduction(PROFILES["full"], tmp_path, None, 0, None)
    for network in PAPER_NETWORKS:
        with pytest.raises(InterruptedError, match=f"{network} {network == 'efficientnet-b2'}"):
            full.checkpoint("cifar10", network)


def test_the_papers_tables_agree_where_they_repeat_a_cell():
    own_maps = [cells["resnet18"][2] for cells in published.ACROSS_NETWORKS.values()]
    assert own_maps == list(published.BASELINES["zqba"])
    assert published.MAP_KINDS["guided"] == published.SELECTIONS["random"]


def test_the_papers_drops_follow_from_its_accuracies_on_cifar():
    for network, (*_, cifar10, cifar100) in published.ACROSS_DATASETS.items():
        drops = 100 * (1 - np.divide((cifar10, cifar100), published.CLEAN[network][:2]))
        assert drops.round().tolist() == list(published.DROPS_ACROSS_DATASETS[network][2:])


def test_no_query_is_needed_to_match_an_attack_that_did_nothing():
    assert [queries_to_match([80, 60, 60, 10], rival) for rival in (90, 60, 5)] == [0, 1, None]


def test_a_claim_needs_more_than_a_few_images_in_its_favour():
    clean = "1" * 50
    assert _is_lower("0" * 6 + "1" * 44, clean) is True
    assert _is_lower(clean, "0" * 6 + "1" * 44) is False
    assert _is_lower("0" * 5 + "1" * 45, clean) is None
