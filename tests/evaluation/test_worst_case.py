"""The headline: one worst-case accuracy for each target."""

import copy
import json
import shutil

import pyarrow.parquet as pq
import pytest
import torch
from scipy.stats import binomtest
from support import STORED, TinyNet, export_onnx, run_of
from torch import nn

import zqba
from zqba.evaluation.results import summarise
from zqba.models.identity import share_weights

EVALUATE = "evaluate images --target models.py:target --surrogate models.py:surrogate --steps 1"


def test_an_image_counts_only_if_it_is_right_when_clean_and_under_every_attack():
    run = run_of(
        [0, 0, 0, 0, 1],
        first=([1, 0, 0, 0, 0], {}),
        noise=([0, 1, 0, 0, 0], {"control": True}),
    )
    (worst,) = run.worst_case
    assert [result.accuracy for result in run.results] == [0.8, 0.8]
    assert (worst.clean_accuracy, worst.accuracy, worst.success_rate) == (0.8, 0.4, 0.5)
    for interval, trials in ((worst.accuracy_interval, 5), (worst.success_interval, 4)):
        assert interval == pytest.approx(binomtest(2, trials).proportion_ci(method="wilson"))
    assert (run.below(0.5), run.below(0.4)) == ([worst], [])


@pytest.mark.parametrize(
    ("special", "gates"),
    [
        ({"keeps_budget": False}, False),
        ({"queries": 3}, True),
        ({"attack": "refined-white-box", "white_box": True}, True),
    ],
)
def test_other_threats_stay_out_of_the_worst_case(special, gates):
    run = run_of([0, 0], first=([0, 0], {}), other=([1, 1], special))
    assert (run.worst_case[0].accuracy, run.worst_case[0].attacks) == (1, ("first",))
    assert run.below(0.5) == [run.results[1]] * gates


def test_a_target_that_is_also_the_surrogate_keeps_its_strongest_attack():
    assert run_of([0, 0], refined=([1, 1], {"white_box": True})).worst_case[0].accuracy == 0


def test_a_worst_case_without_the_strongest_attack_says_so(project, run_command):
    result = run_command(f"{EVALUATE} --attack learned -o run --fail-under 0")
    summary = json.loads((project / "run/summary.json").read_text())
    page = (project / "run/report.html").read_text()
    for text in (result.stdout, result.stderr, page, summary["doubts"][0]):
        assert "refined, was not run" in text
    assert not run_of([0], refined=([0], {})).doubts


def test_a_target_that_is_never_right_has_no_success_rate():
    (worst,) = run_of([1, 1], first=([0, 0], {})).worst_case
    assert (worst.accuracy, worst.success_rate) == (0, None)


def test_the_summary_the_terminal_the_page_and_the_gate_lead_with_it(project, run_command):
    output = run_command(f"{EVALUATE} --min-ssim 0.98 --defence jpeg:90 -o run").stdout
    listed = json.loads((project / "run/summary.json").read_text())["worst_case"]
    rows = zqba.load_run("run").rows.to_pandas()
    rows["right"] = rows.eval("label == prediction and label == clean_prediction")
    expected = rows.groupby(["target", "image"])["right"].all().groupby("target").mean()
    assert {entry["target"]: entry["accuracy"] for entry in listed} == expected.to_dict()
    headline = f"models.py:target: worst-case accuracy {listed[0]['accuracy']:.1%} (95% CI"
    assert output.startswith(headline)
    opening = (project / "run/report.html").read_text().split("<h2")[0]
    assert f"worst-case accuracy is {listed[0]['accuracy']:.1%} (95% interval" in opening
    run_command(f"report run --fail-under {expected.min()}")
    failed = run_command(f"report run --fail-under {expected.min() + 0.001}", status=1)
    assert "in the worst case" in failed.stderr


def test_a_run_from_an_earlier_release_gets_its_worst_case(tmp_path):
    folder = shutil.copytree(STORED / "run-0.1", tmp_path / "run")
    run = zqba.report(folder)
    assert run.worst_case[0].accuracy <= min(r.accuracy for r in run.results if r.keeps_budget)
    assert "worst-case" in (folder / "report.html").read_text()


def test_an_older_run_gets_the_verdicts_that_its_figures_counted():
    run = zqba.load_run(STORED / "run-0.1")
    for result in run.results:
        assert summarise(run.rows_of(result)) == result


@pytest.mark.parametrize("use_labels", [True, False])
def test_a_run_without_verdicts_opens_as_one_with_them(project, use_labels):
    options = {"attack": "learned", "min_ssim": 0.8, "use_labels": use_labels}
    rows = zqba.evaluate("images", "models.py:target", output="run", **options).rows
    pq.write_table(rows.drop_columns(["clean_correct", "correct"]), "run/results.parquet")
    assert zqba.load_run("run").rows == rows
    assert set(rows["correct"].to_pylist()) == {True, False}


def test_every_figure_counts_the_verdicts_and_not_the_predictions():
    lenient = run_of([1] * 9, first=([2] * 9, {"clean_correct": True, "correct": True}))
    for figures in (*lenient.results, *lenient.worst_case):
        assert (figures.clean_accuracy, figures.accuracy, figures.success_rate) == (1, 1, 0)
    assert {found.accuracies for found in zqba.report(lenient, lenient).differences} == {(1, 1)}


def test_runs_are_compared_on_the_worst_case_only_over_the_same_attacks():
    old = run_of([0, 0, 0], first=([1, 0, 0], {}), second=([1, 0, 0], {}))
    new = run_of([0, 0, 0], first=([1, 0, 0], {}), second=([0, 1, 0], {}))
    worst, *_ = zqba.report(old, new).differences
    assert (worst.attack, worst.only_right_in) == ("worst case", (1, 0))
    fewer = run_of([0, 0, 0], first=([1, 0, 0], {}))
    assert "worst case" not in [d.attack for d in zqba.report(old, fewer).differences]


def wide_net(seed):
    torch.manual_seed(seed)
    layers = nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 3))


def test_a_fine_tuned_surrogate_is_named_and_an_unrelated_model_is_not(data, tmp_path):
    surrogate = wide_net(0)
    fine_tuned = copy.deepcopy(surrogate)
    with torch.no_grad():
        for weight in fine_tuned.parameters():
            weight += 0.3 * weight.std() * torch.randn_like(weight)
    hidden = export_onnx(TinyNet(), tmp_path / "model.onnx", torch.rand(2, 3, 24, 24))
    targets = [zqba.Model(fine_tuned, name="tuned"), wide_net(1), hidden]
    options = {"attack": "refined", "steps": 1, "controls": False, "checks": False}
    base = zqba.Model(surrogate, name="base")
    run = zqba.evaluate(data[0][:4], targets, surrogate=base, output=tmp_path / "run", **options)
    assert [result.shares_weights_with for result in run.results] == [("base",), (), ()]
    assert zqba.load_run(tmp_path / "run").results == run.results
    assert "tuned shares weights with base" in (tmp_path / "run/report.html").read_text()


def test_real_networks_are_related_only_by_their_weights(pretrained):
    from transformers import AutoModel

    from zqba.training.surrogates.backbones import BACKBONES, DINOV2, load_backbone

    dino, resnet, vit, _ = (load_backbone(b, for_thumbnails=False).network for b in BACKBONES)
    assert share_weights(dino.parameters(), AutoModel.from_pretrained(DINOV2).parameters())
    assert not share_weights(dino.parameters(), vit.parameters())
    larger = pretrained("timm:resnet50.a1_in1k").network
    assert not share_weights(resnet.parameters(), larger.parameters())


def test_a_query_attack_that_spends_no_query_is_still_no_part_of_the_worst_case(net, data):
    run = zqba.evaluate(data[0], net, labels=data[1], attack="zoo", queries=2, controls=False)
    assert run.results[0].queries == 0
    assert run.worst_case == []
