"""What zqba 0.3.0 stored opens whole and can still be used. See tests/stored/README.md.

The expected values are read with json, safetensors, pyarrow and Pillow, and never by zqba.
"""

import json
import lzma
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from support import STORED, largest_change, lower_ssim, pictures, read_pngs

import zqba
from zqba.models.checkpoints import load_checkpoint

MODEL = "checkpoint.safetensors"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "0.3.0", tmp_path / "stored"))
    Path(MODEL).write_bytes(lzma.decompress(Path(f"{MODEL}.xz").read_bytes()))


def metadata_of(path):
    with safe_open(path, "pt") as file:
        texts = file.metadata()
    return {k: text if k in ("format", "kind") else json.loads(text) for k, text in texts.items()}


def read_json(path):
    return json.loads(Path(path).read_text("utf-8"))


def plain(value):
    """The value as JSON would hold it: dataclasses become dicts, and tuples lists."""
    return json.loads(json.dumps(value, default=asdict))


def assert_holds(opened, stored):
    """Every stored field has its value. A later release may add fields beside them."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(opened[key], value)
    elif isinstance(stored, list):
        for ours, theirs in zip(opened, stored, strict=True):
            assert_holds(ours, theirs)
    else:
        assert opened == stored


@pytest.mark.parametrize(("kind", "extra"), [("guided", "thumbnails"), ("learned", "keys")])
def test_a_bank_opens_whole(kind, extra):
    path = f"{kind}.safetensors"
    bank, tensors, metadata = zqba.load_bank(path), load_file(path), metadata_of(path)
    assert tensors.keys() == {"maps", extra}
    assert all(torch.equal(getattr(bank, name), tensor) for name, tensor in tensors.items())
    assert_holds(plain(bank.labels), [metadata["classes"][n] for n in metadata["map_classes"]])
    for field in metadata.keys() - {"format", "format_version", "classes", "map_classes"}:
        assert_holds(plain(getattr(bank, field)), metadata[field])


@pytest.mark.parametrize(
    ("options", "attack"),
    [
        ({"bank": "guided.safetensors"}, "zqba"),
        ({"bank": "guided.safetensors", "select": "most-similar-rmse"}, "zqba"),
        ({"bank": "learned.safetensors"}, "learned"),
        ({"bank": "learned.safetensors", "use_labels": False}, "learned"),
    ],
    ids=["guided", "by thumbnails", "by label", "by keys"],
)
def test_a_bank_attacks(options, attack):
    done, originals = zqba.perturb("images", **options), read_pngs("images")
    assert (done.attack, len(done.images)) == (attack, len(originals))
    for image in done.images:
        assert 0 < largest_change(originals[image.id], image.pixels) <= 16
        assert lower_ssim(originals[image.id], image.pixels) >= 0.95


def test_a_bank_still_recognises_its_surrogate():
    options = {"bank": "guided.safetensors", "attack": "zqba", "controls": False}
    assert [r.white_box for r in zqba.evaluate("images", MODEL, **options).results] == [True]


def test_a_checkpoint_opens_whole():
    checkpoint = load_checkpoint(Path(MODEL))
    tensors, metadata = load_file(MODEL), metadata_of(MODEL)
    for weights in (checkpoint.weights, checkpoint.model().network.state_dict()):
        assert weights.keys() == tensors.keys()
        assert all(torch.equal(weights[name], tensor) for name, tensor in tensors.items())
    assert_holds(plain(checkpoint.spec), metadata["blueprint"])
    for field in ("preprocessing", "classes", "training"):
        assert_holds(plain(getattr(checkpoint, field)), metadata[field])


def test_a_checkpoint_is_a_target_that_predicts_what_it_did():
    def clean_predictions(rows):
        fields = "target", "image", "label", "clean_prediction"
        return {tuple(row[field] for field in fields) for row in rows.to_pylist()}

    run = zqba.evaluate("images", MODEL, attack="noise", defence="jpeg:90")
    assert clean_predictions(run.rows) == clean_predictions(pq.read_table("run/results.parquet"))
    assert run.results[0].clean_accuracy == 1


def test_an_image_folder_opens_whole_with_the_labels_of_its_manifest():
    # The folders now say otherwise, so only the manifest can give these labels.
    manifest, rasters = read_json("images/manifest.json"), read_pngs("images")
    for row in manifest["images"]:
        row["label"]["name"] += " in the manifest"
    Path("images/manifest.json").write_text(json.dumps(manifest))

    opened = pictures("images")
    assert [picture.id for picture in opened] == [row["file"] for row in manifest["images"]]
    for picture, row in zip(opened, manifest["images"], strict=True):
        assert_holds(plain(picture.label), row["label"])
        assert np.array_equal(picture.raster, rasters[row["file"]])


def test_a_run_opens_whole():
    run, summary = zqba.load_run("run"), read_json("run/summary.json")
    assert_holds(run.rows.to_pylist(), pq.read_table("run/results.parquet").to_pylist())
    for field in ("results", "settings", "skipped"):
        assert_holds(plain(getattr(run, field)), summary[field])
    sweep = [{"min_ssim": floor, "results": results} for floor, results in run.sweep.items()]
    assert_holds(plain(sweep), summary["sweep"])
    gallery = pq.read_table("run/gallery.parquet").to_pylist()
    assert_holds(list(map(asdict, run.gallery)), gallery)
    assert summary["settings"]["versions"]["zqba"] == "0.3.0"
    assert all((gallery, summary["sweep"], summary["results"][-1]["defence"]))


def stored_worst_cases():
    """Each target's share of images that are right in every row of the stored run."""
    right = {}
    for row in pq.read_table("run/results.parquet").to_pylist():
        images = right.setdefault(row["target"], {})
        is_right = row["label"] == row["clean_prediction"] == row["prediction"]
        images[row["image"]] = images.get(row["image"], True) and is_right
    return {target: np.mean(list(images.values())) for target, images in right.items()}


def test_a_run_gains_its_worst_case():
    found = {worst.target: worst.accuracy for worst in zqba.load_run("run").worst_case}
    assert found == pytest.approx(stored_worst_cases())


def test_a_run_gets_its_report_again(run_command):
    Path("run/report.html").unlink()
    printed = run_command("report run").stdout
    page = Path("run/report.html").read_text("utf-8")
    for accuracy in stored_worst_cases().values():
        assert f"{accuracy:.1%}" in printed
        assert f"{accuracy:.1%}" in page
    assert "jpeg:90" in page
    assert "by SSIM floor" in printed
    assert "data:image/png" in page  # The gallery.


def test_a_run_is_gated(run_command):
    lowest = min(stored_worst_cases().values())
    run_command(f"report run --fail-under {lowest - 0.01}")
    run_command(f"report run --fail-under {lowest + 0.01}", status=1)


def test_a_run_is_compared_with_one_of_today(run_command):
    zqba.evaluate("images", MODEL, attack="learned", defence="jpeg:90", output="new")
    comparison = zqba.report("run", "new")
    worst = [found for found in comparison.differences if found.attack == zqba.WorstCase.attack]
    old = {found.targets[0]: found.accuracies[0] for found in worst}
    assert old == pytest.approx(stored_worst_cases())
    # Another processor may round a few pixels differently. Nothing else may stand in the way.
    assert all("two versions" in obstacle for obstacle in comparison.obstacles)
    run_command("report run new --fail-if-worse 20", status=2 if comparison.obstacles else 0)
