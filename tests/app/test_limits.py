import gc
import io
import struct
import tracemalloc
import zlib

import numpy as np
import PIL.Image
import pytest
import torch
from support import grainy_rasters, pictures, write_class_folders, write_parquet

import zqba
from zqba.core.storage.tensor_files import TensorFormat
from zqba.models.checkpoints import CHECKPOINT
from zqba.models.sources import load_model


def test_an_image_over_the_limit_is_refused_from_its_header(project):
    PIL.Image.new("RGB", (16, 16)).save(buffer := io.BytesIO(), "PNG")
    png = bytearray(buffer.getvalue())
    png[16:24] = struct.pack(">II", 12_000, 11_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (project / "images/0/huge.png").write_bytes(png)
    (skipped,) = zqba.perturb("images", attack="checkerboard").skipped
    assert "over the limit" in skipped.reason


def test_a_thin_strip_is_skipped_by_its_aspect_ratio(tmp_path):
    for width in (1100, 100_000):
        PIL.Image.new("L", (width, 11)).save(tmp_path / f"{width}.png")
    (skipped,) = zqba.perturb(tmp_path, attack="checkerboard").skipped
    assert (skipped.id, "100000x11" in skipped.reason) == ("100000.png", True)
    assert "aspect ratio" in skipped.reason


def test_very_deep_folders_are_named_and_skipped(tmp_path):
    folders = [tmp_path / "in"]
    folders += [folders[0].joinpath(*"d" * depth) for depth in range(1, 1101)]
    for folder in folders:
        folder.mkdir()
    for folder in (folders[1], folders[-1]):
        PIL.Image.new("RGB", (16, 16)).save(folder / "a.png")
    try:
        done = zqba.perturb(folders[0], attack="checkerboard", output=tmp_path / "out")
    finally:  # pytest's own clean-up would recurse too deeply.
        (folders[-1] / "a.png").unlink()
        for folder in reversed(folders[2:]):
            folder.rmdir()
    assert [image.id for image in done.images] == ["d/a.png"]
    assert ["nested deeper" in skipped.reason for skipped in done.skipped] == [True]


@pytest.mark.parametrize(
    ("name", "reader"),
    [
        ("a.png", "PIL.ImageFile.ImageFile.load"),
        ("a.npz", "numpy.load"),
        ("a.parquet", "pyarrow.parquet.ParquetFile.iter_batches"),
    ],
)
def test_a_file_too_large_for_memory_is_not_called_damaged(tmp_path, monkeypatch, name, reader):
    def exhausted(*arguments, **options):
        raise MemoryError

    rasters, labels = grainy_rasters(1, seed=0)
    PIL.Image.fromarray(rasters[0]).save(tmp_path / "a.png")
    np.savez(tmp_path / "a.npz", images=rasters)
    write_parquet(tmp_path / "a.parquet", rasters, labels)
    monkeypatch.setattr(reader, exhausted)
    with pytest.raises(zqba.InputError, match="not enough memory") as refusal:
        pictures(tmp_path / name)
    assert name in str(refusal.value)


def test_a_bank_over_the_limit_is_refused_after_one_batch(project, net, data, monkeypatch):
    for module in ("saliency", "storage"):
        monkeypatch.setattr(f"zqba.attacks.banks.{module}.MAX_BANK_BYTES", 10 * 3 * 24 * 24 * 4)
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
    monkeypatch.setattr("zqba.data.streaming.CHUNK_IMAGES", 50)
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
