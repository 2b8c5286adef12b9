import gc
import io
import struct
import tracemalloc
import zlib

import PIL.Image
import pytest
import torch
from support import grainy_rasters, write_class_folders

import zqba
from zqba.models.checkpoints import CHECKPOINT
from zqba.models.sources import load_model
from zqba.tensor_files import TensorFormat


def test_an_image_over_the_limit_is_refused_from_its_header(project):
    PIL.Image.new("RGB", (16, 16)).save(buffer := io.BytesIO(), "PNG")
    png = bytearray(buffer.getvalue())
    png[16:24] = struct.pack(">II", 12_000, 11_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (project / "images/0/huge.png").write_bytes(png)
    (skipped,) = zqba.perturb("images", attack="checkerboard").skipped
    assert "over the limit" in skipped.reason


def test_a_bank_over_the_limit_is_refused_after_one_batch(project, net, data, monkeypatch):
    for module in ("saliency", "storage"):
        monkeypatch.setattr(f"zqba.banks.{module}.MAX_BANK_BYTES", 10 * 3 * 24 * 24 * 4)
    with pytest.raises(zqba.InputError, match="--limit 10 or less"):
        zqba.bank(data[0], net)
    with pytest.raises(zqba.InputError, match="over the limit"):
        zqba.load_bank("bank.safetensors")


@pytest.mark.parametrize(
    ("version", "message"), [(CHECKPOINT.version + 1, "Upgrade zqba"), (1, "is damaged")]
)
def test_a_newer_or_incomplete_checkpoint_gets_a_message(tmp_path, version, message):
    path = tmp_path / "model.safetensors"
    TensorFormat(CHECKPOINT.noun, version, "").write(path, {"weight": torch.zeros(1)}, {})
    with pytest.raises(zqba.InputError, match=message):
        load_model(path)


def test_many_banks_from_one_model_leave_nothing_behind(net, data):
    def live_tensors():
        gc.collect()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    counts = []
    for banks in (5, 195):
        for _ in range(banks):
            zqba.bank(data[0][:2], net, progress=False)
        counts.append(live_tensors())
    assert counts[1] <= counts[0]


@pytest.mark.parametrize("verb", ["evaluate", "perturb"])
def test_ten_times_the_images_are_not_held_in_memory(net, tmp_path, monkeypatch, verb):
    monkeypatch.setattr("zqba.datasets.streaming.CHUNK_IMAGES", 50)
    rasters, labels = grainy_rasters(20, seed=0, size=(48, 48))
    write_class_folders(images := tmp_path / "images", rasters * 50, labels * 50)
    options = {"target": net, "controls": False} if verb == "evaluate" else {}

    def peak(limit):
        tracemalloc.start()
        output = tmp_path / "output"
        getattr(zqba, verb)(images, attack="checkerboard", limit=limit, output=output, **options)
        _, highest = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return highest

    # The lower of two, since imports and Python's own tables grow now and then.
    few, many = (min(peak(limit), peak(limit)) for limit in (100, 1000))
    assert many - few < 900 * rasters[0].nbytes / 8
