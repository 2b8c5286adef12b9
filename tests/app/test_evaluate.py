import json
import traceback

import numpy as np
import PIL.Image
import pyarrow.parquet as pq
import pytest
import timm
import torch
from scipy.stats import binomtest
from support import as_inputs, read_pngs

import zqba
from zqba.attacks import ATTACKS
from zqba.evaluation.adversary import Adversary
from zqba.evaluation.results.statistics import wilson_interval


def test_figures_equal_those_from_scoring_perturbs_files(project, other_net):
    options = {"bank": "bank.safetensors", "min_ssim": 0.9, "seed": 3}
    run = zqba.evaluate("images", "models.py:target", attack=["zqba", "zqba-released"], **options)
    clean = read_pngs("images")
    labels = torch.tensor([int(name[0]) for name in clean])
    right_before = other_net(as_inputs(list(clean.values()))).argmax(1) == labels
    assert [r.attack for r in run.results] == ["zqba", "zqba-released", "noise", "checkerboard"]
    for result in run.results:
        done = zqba.perturb("images", attack=result.attack, output="out", **options)
        right = other_net(as_inputs(list(read_pngs("out").values()))).argmax(1) == labels
        assert result.clean_accuracy == pytest.approx(right_before.double().mean())
        assert result.accuracy == pytest.approx(right.double().mean())
        assert result.success_rate == pytest.approx((~right[right_before]).double().mean())
        assert result.ssim_min == min(image.ssim for image in done.images)
    assert any(result.success_rate > 0 for result in run.results)


def test_no_target_is_called_while_crafting(net, other_net, data, guided_bank):
    callers = []

    def watched(images):
        callers.append({frame.f_code for frame, _ in traceback.walk_stack(None)})
        return other_net(images)

    names = [name for name, attack in ATTACKS.items() if not attack.needs_queries]
    run = zqba.evaluate(data[0], watched, attack=names, bank=guided_bank, surrogate=net)
    assert len(callers) > len(names)
    assert not any(Adversary.perturb.__code__ in stack for stack in callers)
    assert len(run.results) == len(names)


def test_each_image_is_crafted_once_for_all_targets(net, other_net, data, monkeypatch):
    crafted, craft = [], Adversary.perturb
    monkeypatch.setattr(Adversary, "perturb", lambda self, p: crafted.extend(p) or craft(self, p))
    run = zqba.evaluate(data[0], [net, other_net], attack="noise", controls=False)
    assert len(crafted) == len(data[0])
    assert [result.target for result in run.results] == ["TinyNet #1", "TinyNet #2"]


def test_the_harness_does_not_trust_the_fit(net, data, monkeypatch):
    monkeypatch.setattr("zqba.budget.Budget.fit", lambda _, batch, __: batch.pixels * 0)
    with pytest.raises(RuntimeError, match="broke the budget"):
        zqba.evaluate(data[0], net, attack="noise")


def test_each_target_gets_its_own_preprocessing_once(data):
    seen = {}

    def recording(name, **preprocessing):
        def network(images):
            seen.setdefault(name, images)
            return images.mean((2, 3))

        return zqba.Model(network, zqba.Preprocessing(**preprocessing), name=name)

    targets = [recording("plain"), recording("framed", crop=16, mean=[0.5] * 3, std=[0.25] * 3)]
    run = zqba.evaluate(data[0], targets, attack="noise")
    torch.testing.assert_close(seen["plain"], as_inputs(data[0][:1]))
    torch.testing.assert_close(seen["framed"], (seen["plain"][..., 4:20, 4:20] - 0.5) / 0.25)
    assert [target["preprocessing"]["crop"] for target in run.settings["targets"]] == [None, 16]


def test_clean_predictions_equal_those_of_timms_own_pipeline(shared, pretrained):
    model = pretrained("timm:mobilenetv3_small_100.lamb_in1k")
    folder = shared / "photos/test"
    run = zqba.evaluate(folder, model, attack="checkerboard", controls=False, limit=40)
    network = model.network.eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    ids = run.rows["image"].to_pylist()
    inputs = torch.stack([transform(PIL.Image.open(folder / i).convert("RGB")) for i in ids])
    predicted = network(inputs).argmax(1).tolist()
    wordnet_ids = timm.data.ImageNetInfo().label_names()
    labels = [wordnet_ids.index(i.partition("/")[0]) for i in ids]
    assert run.rows["clean_prediction"].to_pylist() == predicted
    assert run.results[0].clean_accuracy == np.mean(np.equal(predicted, labels)) > 0.5


@pytest.mark.parametrize(("hits", "trials"), [(0, 10), (3, 10), (10, 10), (77, 200), (1, 1)])
def test_the_interval_is_wilsons(hits, trials):
    expected = binomtest(hits, trials).proportion_ci(method="wilson")
    assert wilson_interval(hits, trials) == pytest.approx(tuple(expected))


def test_the_surrogates_own_weights_are_marked_white_box(net, other_net, data, guided_bank):
    run = zqba.evaluate(data[0], [net, other_net], attack="zqba", bank=guided_bank)
    assert [(r.target, r.attack) for r in run.results if r.white_box] == [("TinyNet #1", "zqba")]


def test_accuracy_near_chance_stops_the_run(net, data):
    rasters, labels = data[0] * 3, data[1] * 3
    with pytest.raises(zqba.InputError, match=r"near chance.*normalisation"):
        zqba.evaluate(rasters, lambda x: net(x * 0), labels=labels, attack="noise")

    def with_background(images):
        return torch.nn.functional.pad(net(images), (1, 0), value=-99)

    with pytest.raises(zqba.InputError, match="offset"):
        zqba.evaluate(rasters, with_background, labels=labels, attack="noise")
    run = zqba.evaluate(rasters, with_background, labels=labels, attack="noise", checks=False)
    assert run.results[0].clean_accuracy < 0.1


def test_a_partly_labelled_set_is_refused(project):
    (project / "images/0/000.png").rename(project / "images/stray.png")
    with pytest.raises(zqba.InputError, match=r"stray\.png has no label"):
        zqba.evaluate("images", "models.py:target", attack="noise")


def test_the_run_folder_holds_the_contracts_fields(project):
    zqba.evaluate(
        "images", "models.py:target", attack="zqba", bank="bank.safetensors", output="run"
    )
    summary = json.loads((project / "run/summary.json").read_text())
    fields = "target attack images clean_accuracy accuracy success_rate success_interval"
    assert summary["format_version"] == 1
    for result in summary["results"]:
        assert {*fields.split(), "ssim_min", "ssim_mean", "linf_max", "queries"} <= set(result)
    assert len(pq.read_table(project / "run/results.parquet")) == 48 * 3


def test_numpy_options_are_recorded(tmp_path, net, data):
    target = zqba.Model(net, zqba.Preprocessing(np.int64(24), mean=np.zeros(3), std=torch.ones(3)))
    options = {"seed": np.int64(1), "max_linf": np.int64(8), "min_ssim": np.float32(0.5)}
    zqba.evaluate(data[0], target, attack="noise", output=tmp_path, **options)
    settings = json.loads((tmp_path / "summary.json").read_text())["settings"]
    assert options.items() <= settings["attacks"][0].items()


def test_names_stay_text_in_the_report(tmp_path, net, data):
    target = zqba.Model(net, name="<script>alert(1)</script>")
    zqba.evaluate(data[0], target, attack="noise", output=tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
