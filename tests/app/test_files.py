import json
import shutil

import numpy as np
import PIL.Image
import pytest
import torch
from PIL import ImageCms
from safetensors import safe_open
from safetensors.torch import save_file
from support import read_pngs

import zqba
from zqba.evaluation.image_folder import png_names


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_bank_comes_back_whole(tmp_path, net, data):
    labels = ["café", None, 2]
    made = zqba.bank(data[0][:3], net, labels=labels, output=tmp_path / "new/bank.safetensors")
    loaded = zqba.load_bank(tmp_path / "new/bank.safetensors")
    assert torch.equal(loaded.maps, made.maps)
    assert (loaded.labels, loaded.source_digests) == (made.labels, made.source_digests)
    assert loaded.identities == made.identities != []


def test_damaged_foreign_and_newer_banks_get_a_message(project):
    with safe_open("bank.safetensors", "pt") as file:
        newer = file.metadata() | {"format_version": "99"}
        save_file({"maps": file.get_tensor("maps")}, "newer.safetensors", newer)
    (project / "cut.safetensors").write_bytes((project / "bank.safetensors").read_bytes()[:-9])
    messages = {"newer": "Upgrade", "cut": "damaged", "target": "not a bank", "absent": "no bank"}
    for name, message in messages.items():
        with pytest.raises(zqba.InputError, match=message):
            zqba.load_bank(f"{name}.safetensors")


def test_clashing_names_get_distinct_files():
    ids = ["A.jpg", "a.jpg", "a.jpg.png", "a.png", "x/b.JPEG", "x/c.d.webp", "0/000001"]
    names = png_names(ids)
    assert len({name.casefold() for name in names.values()}) == len(ids)
    kept = ["a.jpg.png", "a.png", "x/b.png", "x/c.d.png", "0/000001.png"]
    assert [names[image_id] for image_id in ids[2:]] == kept


def test_written_files_are_the_reported_pixels_with_their_profile(project, data):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    PIL.Image.fromarray(data[0][0]).save("images/0/tagged.jpg", icc_profile=profile)
    zqba.perturb("images", attack="noise", output="out")
    in_memory = zqba.perturb("images", attack="noise").images
    manifest = json.loads((project / "out/manifest.json").read_text())
    written = read_pngs("out")
    for image, row in zip(in_memory, manifest["images"], strict=True):
        assert np.array_equal(written[row["file"]], image.pixels)
        assert (row["id"], row["ssim"]) == (image.id, image.ssim)
    assert PIL.Image.open("out/0/tagged.png").info["icc_profile"] == profile


def test_a_second_run_replaces_the_first_whole(project):
    zqba.perturb("images", attack="noise", output="out")
    zqba.perturb("images", attack="noise", output="out", limit=1)
    names = sorted(path.name for path in (project / "out").rglob("*"))
    assert names == ["0", "000.png", "manifest.json"]


@pytest.mark.parametrize(
    "action",
    [
        lambda: zqba.perturb("images", attack="noise", output="images"),
        lambda: zqba.perturb("images", attack="noise", output="images/out"),
        lambda: zqba.perturb("out", attack="noise", output="out"),
        lambda: zqba.perturb(["out/0/000.png"], attack="noise", output="out"),
        lambda: zqba.perturb("images", attack="noise", output="annotated"),
        lambda: zqba.perturb("images", attack="noise", output="models.py"),
        lambda: zqba.evaluate("images", "models.py:target", attack="noise", output="out"),
        lambda: zqba.bank("images", "models.py:surrogate", output="target.safetensors"),
    ],
)
def test_nothing_of_the_users_is_overwritten(project, action):
    for folder in ("out", "annotated"):
        zqba.perturb("images", attack="noise", output=folder, limit=2)
    (project / "annotated/0/notes.txt").write_text("mine")
    before = files_in(project)
    with pytest.raises(zqba.InputError, match="Give -o"):
        action()
    assert files_in(project) == before


@pytest.mark.parametrize("output", ["out", "new"])
def test_a_failed_write_leaves_things_as_they_were(project, monkeypatch, output):
    def full_disk(path, content):
        raise OSError("No space left on device")

    zqba.perturb("images", attack="noise", output="out")
    before = files_in(project)
    monkeypatch.setattr("pathlib.Path.write_bytes", full_disk)
    with pytest.raises(OSError, match="No space"):
        zqba.perturb("images", attack="checkerboard", output=output)
    shutil.rmtree(project / output / ".zqba-unfinished")
    assert files_in(project) == before


def test_a_png_does_not_take_the_name_of_a_folder(tmp_path, data):
    (tmp_path / "in/a.png").mkdir(parents=True)
    for name in ("a.jpg", "a.png/b.png"):
        PIL.Image.fromarray(data[0][0]).save(tmp_path / "in" / name)
    done = zqba.perturb(tmp_path / "in", output=tmp_path / "out")
    assert [image.path.name for image in done.images] == ["a.jpg.png", "b.png"]
