"""Defences, the sweep, white-box rows, the gate and comparing runs."""

import io
import json
import shutil

import numpy as np
import PIL.Image
import pytest
import torch
from scipy.ndimage import gaussian_filter
from support import STORED, as_inputs

import zqba
from zqba.models.defences import defence_named
from zqba.models.defences.transforms import defend, defend_differentiably

EVALUATE = "evaluate images --target models.py:target --attack learned --no-controls"


def jpeg(raster, quality):
    PIL.Image.fromarray(raster).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(PIL.Image.open(file))


def test_defences_do_what_their_names_say(data):
    raster = data[0][0]
    assert np.array_equal(defend(defence_named("jpeg:30"), raster), jpeg(raster, 30))
    assert set(np.unique(defend(defence_named("bits:2"), raster))) <= {0, 85, 170, 255}
    blurred = gaussian_filter(raster.astype(float), (2, 2, 0), mode="nearest")
    assert np.abs(defend(defence_named("blur:2"), raster) - blurred).mean() < 1
    assert np.array_equal(defend(defence_named("resize:1"), raster), raster)


@pytest.mark.parametrize("name", ["jpeg", "resize", "blur", "bits"])
def test_an_attack_sees_the_real_defence_and_gets_a_gradient(data, name):
    defence, inputs = defence_named(name), as_inputs(data[0][:2]).requires_grad_()
    seen = defend_differentiably(defence, inputs, (24, 24))
    torch.testing.assert_close(seen, as_inputs([defend(defence, r) for r in data[0][:2]]))
    seen[0, 0, 12, 12].backward()
    assert inputs.grad.sum() == pytest.approx(1, abs=0.01)
    assert (inputs.grad != 0).sum() > 1 if name in ("resize", "blur") else inputs.grad.max() == 1


def test_a_defended_target_scores_defended_images_and_shows_the_cost(net, data):
    rasters, labels = data
    run = zqba.evaluate(rasters, net, labels=labels, attack="noise", defence="jpeg:60")
    bare, defended = (result for result in run.results if result.attack == "noise")
    attacked = [
        image.pixels for image in zqba.perturb(rasters, labels=labels, attack="noise").images
    ]
    for figure, images in ((defended.clean_accuracy, rasters), (defended.accuracy, attacked)):
        predictions = net(as_inputs([jpeg(image, 60) for image in images])).argmax(1).numpy()
        assert figure == np.mean(predictions == labels)
    assert defended.target == "TinyNet + jpeg:60"
    assert defended.defence_cost == pytest.approx(bare.clean_accuracy - defended.clean_accuracy)
    assert defended.defence_cost > 0


@pytest.fixture(scope="module")
def linear(data):
    """Half of what it looks at is too fine to survive a blur."""
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 24 * 24, 3))
    with torch.no_grad():
        network[1].bias -= network(as_inputs(data[0])).mean(dim=0)
    return network


def test_attacks_that_know_a_defence_do_better_against_it(linear, data):
    options = {"max_linf": 1, "controls": False, "defence": "blur:1.5", "checks": False}

    def defended_agreement(**more):
        return (
            zqba.evaluate(data[0], linear, **{"attack": "learned"} | options | more)
            .results[-1]
            .accuracy
        )

    learning = {"maps": "learned", "steps": 30, "max_linf": 1}
    plain, adapted = (zqba.bank(data[0], linear, defence=d, **learning) for d in (None, "blur:1.5"))
    assert adapted.provenance["learning"]["defences"] == ["blur:1.5"]
    assert defended_agreement(bank=adapted) < defended_agreement(bank=plain)

    ignorant = zqba.perturb(data[0], surrogate=linear, max_linf=1).images
    blurred = (
        linear(as_inputs([defend(defence_named("blur:1.5"), image) for image in images])).argmax(1)
        for images in (data[0], [image.pixels for image in ignorant])
    )
    assert (
        defended_agreement(attack="refined", surrogate=linear) < torch.eq(*blurred).float().mean()
    )


def test_each_point_of_a_sweep_is_a_run_at_that_floor(net, data, guided_bank):
    options = {"attack": ["noise", "zqba-released"], "bank": guided_bank, "controls": False}
    run = zqba.evaluate(data[0], net, sweep=True, **options)
    assert run.results == zqba.evaluate(data[0], net, **options).results
    assert (max(run.sweep), min(run.sweep), len(run.sweep)) == (0.99, 0.9, 6)
    for floor in (0.99, 0.95, 0.9):
        assert (
            run.sweep[floor] == zqba.evaluate(data[0], net, min_ssim=floor, **options).results[:1]
        )


def test_white_box_is_refined_on_the_target_itself(net, other_net, data):
    def opaque(images):
        return other_net(images).detach().numpy()

    options = {"labels": data[1], "controls": False, "steps": 2}
    with pytest.warns(zqba.SetupWarning, match="no white-box row, for opaque"):
        run = zqba.evaluate(data[0], [net, opaque], attack="learned", white_box=True, **options)
    (ours,) = (result for result in run.results if result.white_box)
    (expected,) = zqba.evaluate(data[0], net, attack="refined", surrogate=net, **options).results
    assert (ours.attack, ours.target) == ("refined-white-box", "TinyNet")
    assert (ours.accuracy, ours.ssim_mean) == (expected.accuracy, expected.ssim_mean)
    with pytest.raises(zqba.InputError, match="gives none"):
        zqba.evaluate(data[0], opaque, white_box=True)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("summary.json", lambda old: old[:50], "damaged"),
        ("summary.json", lambda old: old.replace(b'"accuracy":', b'"other":'), "damaged"),
        ("summary.json", lambda old: old.replace(b'version": 1', b'version": 9'), "Upgrade zqba"),
        ("results.parquet", lambda old: old[:-9], "damaged"),
    ],
)
def test_a_damaged_or_newer_run_gets_a_message(project, run_command, file, change, message):
    run_command(f"{EVALUATE} -o run")
    (project / "run" / file).write_bytes(change((project / "run" / file).read_bytes()))
    assert message in run_command("report run", status=2).stderr


def test_what_release_0_1_stored_still_opens(tmp_path, data):
    folder = shutil.copytree(STORED / "run-0.1", tmp_path / "run")
    stored = json.loads((folder / "summary.json").read_text())["results"]
    assert [r.accuracy for r in zqba.report(folder).results] == [r["accuracy"] for r in stored]
    assert "cannot prove" in (folder / "report.html").read_text()
    assert zqba.report(folder, folder).differences
    assert zqba.perturb(data[0][0], bank=STORED / "bank-0.1.safetensors").images[0].linf > 0


def test_results_show_in_a_notebook_and_become_a_frame(net, data):
    run = zqba.evaluate(data[0], zqba.Model(net, name="<b>"), attack="noise")
    assert "&lt;b&gt;" in run._repr_html_()
    assert run._repr_html_().count("<tr>") == 3
    assert run.to_pandas()["accuracy"].tolist() == [result.accuracy for result in run.results]
