"""Binary and multi-label targets, their saved scores, and scikit-learn's view of the figures."""

import json

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import torch
from sklearn import metrics
from stub_server import serving
from support import STORED, TinyNet, as_inputs, export_onnx, textured
from torch import nn
from torch.nn import functional as F

import zqba
from zqba.evaluation.results.roc import roc_curve

NAMES = "red", "green", "blue"
THRESHOLDS = 0.2, 0.5, 0.7
QUICK = {"attack": "learned", "progress": False}


def tagged_rasters(count, seed):
    """Each channel has more fine grain or not, by itself."""
    random = np.random.default_rng(seed)
    marks = random.random((count, 3)) < 0.4
    grains = 8 * random.standard_normal((count, 24, 24, 3)) * marks[:, None, None]
    return [np.uint8((textured(random, 24, 24, 25) + g).clip(0, 255)) for g in grains], 1 * marks


def fit_tagger(seed):
    rasters, marks = tagged_rasters(200, 100 + seed)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        network = TinyNet()
        optimiser = torch.optim.Adam(network.parameters(), 0.02)
        for _ in range(80):
            logits = network(as_inputs(rasters))
            F.binary_cross_entropy_with_logits(logits, torch.tensor(marks).float()).backward()
            optimiser.step()
            optimiser.zero_grad()
    return network.eval().requires_grad_(False)


@pytest.fixture(scope="module")
def tagger():
    return fit_tagger(0)


@pytest.fixture(scope="module")
def other_tagger():
    return fit_tagger(1)


@pytest.fixture(scope="module")
def tagged():
    return tagged_rasters(60, 0)


def multilabel(network, **settings):
    return zqba.Model(network, task="multilabel", **{"classes": NAMES, **settings})


def attacked_by(attack, rasters, **options):
    return [image.pixels for image in zqba.perturb(rasters, attack=attack, **options).images]


def assert_agrees_with_sklearn(found, truth, clean, attacked, threshold):
    for prefix, scores in {"clean_": clean, "": attacked}.items():
        (negatives, false_alarms), (misses, hits) = metrics.confusion_matrix(
            truth, scores > threshold
        )
        assert (found.positives, found.negatives) == (misses + hits, negatives + false_alarms)
        assert getattr(found, f"{prefix}misses") == misses
        assert getattr(found, f"{prefix}false_alarms") == false_alarms
        area = metrics.roc_auc_score(truth, scores)
        assert getattr(found, f"{prefix}auc") == pytest.approx(area, abs=2e-3)


def test_the_roc_curve_is_that_of_sklearn_even_with_ties():
    random = np.random.default_rng(0)
    truth, scores = random.random(200) < 0.3, random.integers(12, size=200) / 11
    expected = metrics.roc_curve(truth, scores, drop_intermediate=False)
    assert np.allclose(roc_curve(truth, scores), expected[:2])
    assert roc_curve(truth, scores).area == pytest.approx(metrics.roc_auc_score(truth, scores))


BINARY_FORMS = {
    "a logit": (lambda z: z, {}),
    "a probability": (torch.sigmoid, {}),
    "two logits": (lambda z: torch.stack([3 - z, 3 + z], 1) / 2, {}),
    "two probabilities": (lambda z: torch.stack([-z, z], 1).sigmoid(), {"threshold": [0.8, 0.2]}),
    "one output for class 0": (torch.sigmoid, {"positive": 0}),
    "the positive first": (lambda z: torch.stack([z, 0 * z], 1), {"positive": "red"}),
}


@pytest.mark.parametrize("form", BINARY_FORMS)
def test_a_binary_model_decides_at_its_threshold(tagger, tagged, form):
    (rasters, marks), (dress, settings) = tagged, BINARY_FORMS[form]
    classes = ["red", "plain"] if "positive" in settings else ["plain", "red"]
    model = zqba.Model(
        lambda x: dress(tagger(x)[:, 0] / 8), classes=classes, **{"threshold": 0.2, **settings}
    )
    labels = ["red" if mark else "plain" for mark in marks[:, 0]]
    run = zqba.evaluate(rasters, model, labels=labels, **QUICK)
    clean, *attacked = (
        (tagger(as_inputs(images))[:, 0] / 8).sigmoid().numpy()
        for images in [rasters, *(attacked_by(r.attack, rasters) for r in run.results)]
    )
    assert ((clean > 0.2) != (clean > 0.5)).any()
    truth, versions = marks[:, 0] == 1, [clean, *attacked]
    worst = np.where(truth, np.min(versions, axis=0), np.max(versions, axis=0))
    for threshold, results in {0.2: run.by_label(), 0.6: run.by_label(0.6)}.items():
        assert [(r.label, r.threshold) for r in results] == [("red", threshold)] * 4
        for found, scores in zip(results, [worst, *attacked], strict=True):
            assert_agrees_with_sklearn(found, truth, clean, scores, threshold)
    assert run.worst_case[0].accuracy == pytest.approx(((worst > 0.2) == truth).mean())


@pytest.mark.parametrize("threshold", [0.125, 0.2, 0.5, 0.7])
def test_a_score_that_equals_the_threshold_is_a_no(tagged, threshold):
    model = zqba.Model(lambda x: torch.full((len(x),), threshold), threshold=threshold)
    run = zqba.evaluate(tagged[0][:4], model, labels=[0, 1, 1, 1], checks=False, **QUICK)
    assert run.by_label()[0].clean_misses == run.by_label(threshold)[0].clean_misses == 3


@pytest.mark.parametrize("attack", [{"white_box": True}, {"attack": "square", "queries": 150}])
def test_attacks_with_access_cross_the_threshold_and_not_one_half(tagger, tagged, attack):
    model = zqba.Model(lambda x: tagger(x)[:, 0], threshold=0.02)
    options = QUICK | attack | {"labels": tagged[1][:24, 0], "from_class": 1, "controls": False}
    run = zqba.evaluate(tagged[0][:24], model, checks=False, **options)
    rows = run.rows_of(run.results[-1]).to_pandas()
    assert list(rows.correct) == list(rows.label_probability > 0.02)
    assert not rows.label_probability.between(0.02, 0.5).all()
    assert run.by_label()[0].auc is None


@pytest.mark.parametrize("dress", [nn.Identity(), nn.Sigmoid()])
def test_each_label_has_its_own_threshold_and_figures(tagger, tagged, dress, tmp_path):
    rasters, marks = tagged
    model = multilabel(nn.Sequential(tagger, dress), threshold=THRESHOLDS)
    made = zqba.evaluate(rasters, model, labels=marks, output=tmp_path / "run", **QUICK)
    clean, attacked = (
        tagger(as_inputs(images)).sigmoid().numpy()
        for images in (rasters, attacked_by("learned", rasters))
    )
    for run in (made, zqba.load_run(tmp_path / "run")):
        found = [result for result in run.by_label() if result.attack == "learned"]
        assert tuple(result.label for result in found) == NAMES
        for n, result in enumerate(found):
            columns = marks[:, n], clean[:, n], attacked[:, n]
            assert_agrees_with_sklearn(result, *columns, THRESHOLDS[n])
        learned = run.results[0]
        assert learned.clean_accuracy == metrics.accuracy_score(marks, clean > THRESHOLDS)
        assert learned.accuracy == metrics.accuracy_score(marks, attacked > THRESHOLDS)
    rows = pd.read_parquet(tmp_path / "run/results.parquet").query("attack == 'learned'")
    assert np.allclose(np.stack(rows.probabilities), attacked, atol=1e-5)
    assert list(map(list, rows.labels)) == [list(np.flatnonzero(row)) for row in marks]
    assert len(json.loads((tmp_path / "run/summary.json").read_text())["by_label"]) == 12
    assert (tmp_path / "run/report.html").read_text().count("The ROC curve of") == 3


def test_every_run_has_the_probabilities_of_the_true_class_and_the_winner(net, data):
    rasters, labels = data
    run = zqba.evaluate(rasters, net, labels=labels, controls=False, **QUICK)
    for prefix, images in {"clean_": rasters, "": attacked_by("learned", rasters)}.items():
        expected = net(as_inputs(images)).softmax(dim=1).detach().numpy()
        true, winner = (run.rows[f"{prefix}{of}_probability"] for of in ("label", "prediction"))
        assert np.allclose(true, expected[range(len(labels)), labels], atol=1e-5)
        assert np.allclose(winner, expected.max(axis=1), atol=1e-5)
    assert run.rows["probabilities"].null_count == len(labels)
    assert run.by_label() == []


def test_a_run_from_before_scores_were_saved_has_none():
    runs = [zqba.load_run(summary.parent) for summary in STORED.rglob("summary.json")]
    assert runs
    for run in runs:
        assert run.rows["label_probability"].null_count == len(run.rows)
        assert run.by_label() == []


@pytest.mark.parametrize(
    ("settings", "dress"),
    [
        ("task=multilabel", lambda z: z),
        ("task=multilabel", torch.sigmoid),
        ("positive=0", lambda z: z[:, :2]),
        ("positive=0", lambda z: z[:, :2].softmax(dim=1)),
    ],
)
def test_a_server_gives_the_same_probabilities_as_its_model(tagger, tagged, settings, dress):
    def network(images):
        return dress(tagger(images))

    with serving(network) as server:
        url = f"http://127.0.0.1:{server.server_port}/v2/models/m,rate=999,threshold=0.2,{settings}"
        run = zqba.evaluate(tagged[0][:8], url, controls=False, **QUICK)
    logits = tagger(as_inputs(tagged[0][:8]))
    expected = logits.sigmoid() if "task" in settings else logits[:, :2].softmax(dim=1)
    assert np.allclose(run.rows["clean_probabilities"].to_pylist(), expected, atol=1e-5)


@pytest.mark.parametrize("own_outputs", [True, False])
def test_refined_hides_or_raises_the_label_that_was_chosen(
    tagger, other_tagger, tagged, own_outputs
):
    rasters, marks = tagged
    labels = [[NAMES[n] for n in np.flatnonzero(row)] for row in marks]
    surrogate = multilabel(other_tagger) if own_outputs else other_tagger
    options = {"labels": labels, "surrogate": surrogate, "attack": "refined", "controls": False}

    def errors(**chosen):
        run = zqba.evaluate(rasters, multilabel(tagger), **options, **chosen)
        assert {fit.method for fit in run.surrogate_fits} == {"own" if own_outputs else "head"}
        assert not run.doubts
        return run.worst_case[0], next(r for r in run.by_label() if r.label == "green")

    (anything, _), (hidden, lost), (raised, added) = (
        errors(**chosen) for chosen in ({}, {"from_class": "green"}, {"toward": "green"})
    )
    assert (lost.positives, lost.negatives) == (marks[:, 1].sum(), 0)
    assert (added.positives, added.negatives) == (0, (1 - marks[:, 1]).sum())
    assert hidden.accuracy == pytest.approx(1 - lost.misses / lost.positives)
    assert raised.accuracy == pytest.approx(1 - added.false_alarms / added.negatives)
    assert min(anything.success_rate, raised.success_rate) > 0.7


def test_hiding_a_label_lowers_its_score(tagger, tagged):
    options = {"labels": tagged[1], "surrogate": multilabel(tagger), "attack": "refined"}
    run = zqba.evaluate(tagged[0], multilabel(tagger), from_class=1, controls=False, **options)
    clean, attacked = (np.array(run.rows[f"{p}probabilities"].to_pylist()) for p in ("clean_", ""))
    assert attacked[:, 1].mean() < clean[:, 1].mean() - 0.2


@pytest.fixture
def folder(tmp_path, monkeypatch, tagger, tagged):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images").mkdir()
    lines = ["file,labels"]
    for number, (raster, row) in enumerate(zip(*tagged, strict=True)):
        PIL.Image.fromarray(raster).save(f"images/{number:02}.png")
        lines.append(f"{number:02}.png,{'|'.join(np.compress(row, NAMES)) or 'No Finding'}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    export_onnx(nn.Sequential(tagger, nn.Sigmoid()), tmp_path / "m.onnx", as_inputs(tagged[0][:2]))
    return tmp_path


def test_the_command_takes_a_table_and_an_exported_model(folder, run_command, tagger, tagged):
    model = "m.onnx,classes=red,green,blue,threshold=0.2,0.5,0.7,task=multilabel"
    given = f"images --labels labels.csv --target {model}"
    assert "(green) above 0.5" in run_command(f"check {given}").output
    printed = run_command(f"evaluate {given} --attack learned --defence bits:6 -o run").output
    assert "False alarms" in printed
    expected = zqba.evaluate(
        "images", multilabel(tagger, threshold=THRESHOLDS), labels="labels.csv", **QUICK
    )
    assert zqba.load_run("run").worst_case[0].accuracy == expected.worst_case[0].accuracy
    run_command("report run run")
    run_command("perturb images --labels labels.csv -o attacked")
    again = zqba.evaluate("attacked", multilabel(tagger), checks=False, **QUICK)
    assert [r.positives for r in again.by_label()[::4]] == list(tagged[1].sum(axis=0))
    assert "task=multilabel" in run_command("check images --target m.onnx", status=2).output


def test_without_labels_a_multilabel_model_is_held_to_its_own_answers(tagger, other_tagger, tagged):
    run = zqba.evaluate(tagged[0], multilabel(tagger), surrogate=multilabel(other_tagger))
    clean, attacked = (run.rows[f"{p}predictions"].to_pylist() for p in ("clean_", ""))
    assert run.rows["correct"].to_pylist() == [a == b for a, b in zip(clean, attacked, strict=True)]
    assert (run.results[0].metric, run.by_label()) == ("agreement", [])
    assert run.results[0].success_rate > 0.7


def test_the_problem_type_of_a_transformers_model_is_honoured(tagged, tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"embedding_size": 4, "hidden_sizes": [4], "depths": [1], "num_labels": 3}
    config = transformers.ResNetConfig(problem_type="multi_label_classification", **sizes)
    network = transformers.ResNetForImageClassification(config).eval()
    network.save_pretrained(tmp_path)
    expected = network(as_inputs(tagged[0])).logits.sigmoid().detach()
    for model in (network, f"{tmp_path},size=24,mean=0,std=1"):
        run = zqba.evaluate(tagged[0], model, labels=tagged[1], checks=False, **QUICK)
        assert np.allclose(run.rows["clean_probabilities"].to_pylist()[:60], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "columns", "message"),
    [
        ({}, [0, 1, 2], "labels are multi-label.*task=multilabel"),
        ({"task": "multilabel"}, [0, 1], "2 columns.*3 outputs"),
        ({"task": "multilabel"}, [1, 0, 2], "another order"),
        ({"task": "multilabel", "threshold": [0.2, 0.3]}, [0, 1, 2], "3 outputs but 2 thresholds"),
        ({"task": "multilabel", "positive": 0}, [0, 1, 2], "for binary models"),
        ({"threshold": 0.2}, [0], "one of 3 classes, so it has no threshold"),
        ({"task": "regression"}, [0], "task cannot be 'regression'"),
        *(({"threshold": t}, [0], "between 0 and 1") for t in (0, 1, 20, -0.1, np.nan, [])),
    ],
)
def test_a_setup_that_does_not_fit_is_refused_at_once(tagger, tagged, settings, columns, message):
    with pytest.raises(zqba.InputError, match=message):
        zqba.evaluate(tagged[0], zqba.Model(tagger, **settings), labels=tagged[1][:, columns])


@pytest.mark.parametrize("labels", [[0, 1, 1, 0], np.eye(2)[[0, 1, 1, 0]]])
def test_too_few_columns_are_refused_even_if_each_row_has_one_mark(tagger, tagged, labels):
    with pytest.raises(zqba.InputError, match=r"2 columns.*3 outputs"):
        zqba.check(tagged[0][:4], multilabel(tagger), labels=labels)


def test_the_columns_of_a_data_frame_are_matched_by_name(tagger, tagged):
    frame = pd.DataFrame(tagged[1], columns=NAMES)[["blue", "red", "green"]]
    by_name, in_order = (
        zqba.evaluate(tagged[0], multilabel(tagger), labels=labels, **QUICK).by_label()
        for labels in (frame, tagged[1])
    )
    assert by_name == in_order


def test_a_gate_is_not_passed_by_missing_a_rare_label():
    rasters = [textured(np.random.default_rng(0), 16, 16, 20, level) for level in (60, 140, 200)]
    images, labels = [rasters[0]] * 400 + [rasters[1]] * 8 + [rasters[2]] * 2, [0] * 400 + [1] * 10

    def run(threshold):
        model = zqba.Model(lambda x: x.mean((1, 2, 3)), threshold=threshold, name="m")
        return zqba.evaluate(images, model, labels=labels, controls=False, **QUICK)

    good, weak, blind = map(run, (0.4, 0.65, 0.99))
    assert good.below(0.9) == zqba.report(weak, good).worse_by(5) == []
    with pytest.raises(zqba.InputError, match="misses 8 of the 10 images of 1, where m missed 0"):
        zqba.report(good, weak).worse_by(5)
    with pytest.raises(zqba.InputError, match="misses every label"):
        blind.below(0.9)


def test_a_multilabel_model_that_guesses_is_refused(tagger):
    rasters, marks = tagged_rasters(128, 0)
    assert zqba.check(rasters, multilabel(tagger), labels=marks).problems == []
    assert "near chance" in zqba.check(rasters, multilabel(tagger), labels=marks[::-1]).problems[0]


def test_a_low_threshold_is_no_sign_of_a_wrong_setup(tagger):
    rasters, marks = tagged_rasters(128, 0)
    model = zqba.Model(lambda x: tagger(x)[:, 0] / 10, threshold=0.05)
    (checked,) = zqba.check(rasters, model, labels=marks[:, 0]).targets
    assert checked.clean_accuracy < 0.5
    assert checked.problems == []


def test_banks_ignore_several_labels_and_training_refuses_them(tagger, tagged, tmp_path):
    zqba.bank(tagged[0], tagger, labels=tagged[1], limit=4, output=tmp_path / "b.safetensors")
    assert set(zqba.load_bank(tmp_path / "b.safetensors").labels) == {None}
    with pytest.raises(zqba.InputError, match="multi-label"):
        zqba.train(tagged[0], "resnet9", labels=tagged[1])
