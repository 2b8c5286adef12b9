"""`--from` and `--toward`: attacks on some classes only, and attacks that aim at one."""

import json

import numpy as np
import pytest
import torch
from support import as_inputs, read_pngs, write_parquet

import zqba
from zqba.core.images import Label
from zqba.core.targeted import TargetedMisclassification

EVALUATE = "evaluate images --target models.py:target --surrogate models.py:surrogate -o run"
NAMES = "red", "green", "blue"


def test_the_margin_is_negative_exactly_where_argmax_gives_the_class():
    logits = torch.from_numpy(np.random.default_rng(0).integers(-1, 2, (300, 3))).float()
    criterion = TargetedMisclassification(Label("B")).for_model({Label("a"): 0, Label("B"): 1})
    correct = criterion.is_correct(logits, torch.zeros(300, dtype=torch.int64))
    assert torch.equal(correct, logits.argmax(dim=1) != 1)


@pytest.mark.parametrize("toward", range(3))
def test_refined_aims_at_the_class_and_the_figures_count_only_that(net, other_net, data, toward):
    rasters, labels = data
    options = {"labels": labels, "surrogate": net}
    run = zqba.evaluate(rasters, other_net, toward=toward, **options)
    aimed = zqba.perturb(rasters, toward=toward, **options).images
    kept = np.array(labels) != toward
    assert [image.label.index for image in aimed] == np.array(labels)[kept].tolist()

    def predictions(images):
        return other_net(as_inputs(images)).argmax(dim=1).numpy()

    right = (predictions(rasters) == labels)[kept]
    landed = predictions([image.pixels for image in aimed]) == toward
    unaimed = predictions([image.pixels for image in zqba.perturb(rasters, **options).images])
    refined = run.results[0]
    assert refined.clean_accuracy == pytest.approx(right.mean())
    assert refined.success_rate == pytest.approx(landed[right].mean())
    assert refined.accuracy == pytest.approx((right & ~landed).mean())
    assert run.worst_case[0].accuracy <= refined.accuracy
    assert landed.mean() > max(0.8, (unaimed[kept] == toward).mean())
    for row in run.rows.to_pylist():
        is_right = row["clean_prediction"] == row["label"] and row["prediction"] != toward
        assert row["correct"] == is_right


def test_a_class_is_found_by_name_in_a_model_that_orders_them_otherwise(net, other_net, data):
    def reversed_model(network):
        return zqba.Model(lambda images: network(images).flip(1), classes=NAMES[::-1])

    options = {"labels": [NAMES[label] for label in data[1]], "controls": False}
    options |= {"surrogate": zqba.Model(net, classes=NAMES), "attack": "refined"}
    run = zqba.evaluate(data[0], reversed_model(other_net), toward="RED", **options)
    assert run.results[0].success_rate > 0.8
    assert np.mean(run.rows["prediction"].to_numpy() == 2) > 0.8


@pytest.mark.parametrize("toward", [1, 2])
def test_query_and_white_box_attacks_aim_too(other_net, data, toward):
    options = {"attack": "square", "queries": 150, "white_box": True, "controls": False}
    options |= {"labels": data[1], "limit": 8, "min_ssim": 0}
    run = zqba.evaluate(data[0], other_net, from_class=0, toward=toward, **options)
    assert [result.attack for result in run.results] == ["square", "refined-white-box"]
    assert run.rows["prediction"].to_pylist() == [toward] * 16
    assert run.worst_case == []


def test_from_attacks_only_its_classes_and_each_as_it_would_alone(project, run_command):
    command = "perturb images --surrogate models.py:surrogate --steps 2 --batch-size 1"
    run_command(f"{command} --from 0 -o one")
    run_command(f"{command} --from 0 --from 2 -o two")
    one, two = read_pngs("one"), read_pngs("two")
    assert two.keys() == {name for name in read_pngs("images") if not name.startswith("1/")}
    assert all(np.abs(one[name].astype(int) - two[name]).mean() < 0.05 for name in one)


def test_a_limit_counts_only_the_chosen_images(other_net, data):
    run = zqba.evaluate(data[0], other_net, labels=data[1], from_class=2, limit=5, attack="noise")
    assert run.rows_of(run.results[0])["label"].to_pylist() == [2] * 5


def test_a_wrong_order_of_classes_is_still_caught_under_from(other_net, data):
    swapped = zqba.Model(lambda images: other_net(images)[:, [0, 2, 1]])
    with pytest.raises(zqba.InputError, match="another order"):
        zqba.evaluate(data[0], swapped, labels=data[1], from_class=0, attack="noise")


def test_the_table_the_page_and_the_gate_name_the_threat(project, run_command):
    done = run_command(f"{EVALUATE} --from 0 --toward 2 --fail-under 0.9", status=1)
    page = (project / "run/report.html").read_text()
    for text in (done.stdout, done.stderr, page):
        assert "on images of 0 against attacks toward 2" in text
    assert "learned (cannot aim)" in done.stdout
    assert "--from 0 --toward 2" in page
    summary = json.loads((project / "run/summary.json").read_text())
    assert (summary["settings"]["from_classes"], summary["settings"]["toward"]) == (["0"], "2")
    assert run_command("report run").stdout == done.stdout


def test_a_gate_does_not_pass_on_attacks_that_cannot_aim(project, run_command):
    command = f"{EVALUATE} --toward 2 --attack learned --fail-under 0"
    assert "cannot aim" in run_command(command, status=2).stderr


def test_runs_toward_different_classes_get_no_verdict(other_net, data):
    options = {"labels": data[1], "attack": "noise", "from_class": 0}
    runs = [zqba.evaluate(data[0], other_net, toward=goal, **options) for goal in (1, "1", 2, None)]
    assert not zqba.report(runs[0], runs[1]).obstacles
    for other in runs[2:]:
        assert "criterion" in zqba.report(runs[0], other).obstacles[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--toward purple", "choose from 0, 1, 2"),
        ("--from 0 --from 7", "none of them is in '7'"),
        ("--from 1 --toward 1", "different classes"),
        ("--toward 1 --no-labels", "needs labels"),
        ("--toward 1 --attack learned", "cannot aim"),
    ],
)
def test_a_wrong_class_is_refused_before_any_model_is_loaded(
    project, run_command, options, message
):
    command = f"perturb images --surrogate absent.onnx {options} -o out"
    assert message in run_command(command, status=2).stderr
    assert not (project / "out").exists()


def test_a_set_of_only_that_class_is_refused(data):
    with pytest.raises(zqba.InputError, match="already"):
        zqba.perturb(data[0][:3], labels=["ok"] * 3, toward="ok")


@pytest.mark.parametrize("toward", range(3))
def test_a_surrogate_with_other_classes_aims_through_its_fitted_head(net, other_net, data, toward):
    foreign = torch.nn.Sequential(net, torch.nn.Linear(3, 7))
    torch.nn.init.eye_(foreign[1].weight)
    names = [NAMES[label] for label in data[1]]
    target = zqba.Model(other_net, classes=NAMES)
    run = zqba.evaluate(data[0], target, labels=names, surrogate=foreign, toward=NAMES[toward])
    assert run.surrogate_fits[0].method == "head"
    assert run.results[0].success_rate > 0.8
    assert run.settings["attacks"][0]["steps"] == 40


def attacked_labels(images, **options):
    return {image.label.index for image in zqba.perturb(images, attack="noise", **options).images}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (-1, {-1}),
        ("1", {1}),
        (np.array([-1, 0]), {-1, 0}),
        (range(2), {0, 1}),
        (torch.tensor(0), {0}),
    ],
)
def test_numbers_keep_their_sign_and_come_in_any_collection(data, given, expected):
    labels = [label - 1 for label in data[1]]
    assert attacked_labels(data[0], labels=labels, from_class=given) == expected


def test_classes_with_alike_names_stay_apart(data, tmp_path):
    write_parquet(grades := tmp_path / "grades.parquet", *data, names=["A", "A-", "B"])
    write_parquet(cranes := tmp_path / "cranes.parquet", *data, names=["crane", "crane", "dog"])
    assert attacked_labels(grades, from_class="A-") == attacked_labels(cranes, from_class=1) == {1}
    for images, name in ((grades, "a"), (cranes, "crane")):
        with pytest.raises(zqba.InputError, match="fits the classes 0 and 1"):
            attacked_labels(images, from_class=name)


def test_a_label_that_shares_the_goals_output_is_refused(other_net, data):
    labels = [("red", "crimson", "blue")[label] for label in data[1]]
    target = zqba.Model(other_net, classes=["red, crimson", "green", "blue"])
    with pytest.raises(zqba.InputError, match="one output for crimson and red"):
        zqba.evaluate(data[0], target, labels=labels, toward="red", attack="noise", checks=False)


def test_a_comparison_names_the_threat_however_its_class_was_spelled(project, data, run_command):
    write_parquet("set.parquet", *data, names=list(NAMES))
    for folder, goal in {"old": "Blue", "new": "2"}.items():
        target = "models.py:target,classes=red,green,blue"
        run_command(
            f"evaluate set.parquet --target {target} --toward {goal} --attack noise -o {folder}"
        )
    assert not zqba.report("old", "new").obstacles
    assert "against attacks toward blue" in run_command("report old new").stdout


@pytest.mark.parametrize("fault", ["confused", "one image"])
def test_a_gate_does_not_pass_on_a_surrogate_that_does_not_know_the_goal(fault):
    labels = [
        label for label in range(6) for _ in range(1 if (fault, label) == ("one image", 5) else 8)
    ]
    noise = np.random.default_rng(0).integers(12, size=(len(labels), 16, 16, 3))
    rasters = (noise + 40 * np.array(labels).reshape(-1, 1, 1, 1)).astype(np.uint8)

    def nearest(*levels):
        centres = (40 * torch.tensor(levels) + 6) / 255
        return lambda images: -100 * (images.mean((1, 2, 3))[:, None] - centres).square()

    surrogate = nearest(0, 1, 2, 3, 4, 9 if fault == "confused" else 5)
    options = {"labels": labels, "surrogate": surrogate, "steps": 1, "from_class": 0}
    target = nearest(*range(6))
    assert zqba.evaluate(rasters, target, toward=3, **options).below(0.5) == []
    with pytest.warns(zqba.SetupWarning, match="classes of --from and --toward"):
        run = zqba.evaluate(rasters, target, toward=5, **options)
    assert run.surrogate_fits[0].is_good
    with pytest.raises(zqba.InputError, match="cannot pass"):
        run.below(0.5)
