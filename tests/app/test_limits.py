import ctypes
import gc
import io
import multiprocessing
import os
import platform
import struct
import sys
import zlib
from concurrent.futures import ProcessPoolExecutor
from unittest.mock import patch

import numpy as np
import PIL.Image
import pytest
import torch
from support import grainy_rasters, pictures, write_parquet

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
    # One image is skipped, and the set is then refused because it has no other.
    expected = zqba.InputError if name == "a.png" else MemoryError
    with pytest.raises(expected, match="not enough memory") as refusal:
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


FEW, MANY, SIDE = 80, 800, 160
# A third of what the additional images would take as 8-bit pixels, which is 55 MB.
ALLOWED_GROWTH = (MANY - FEW) * SIDE * SIDE * 3 / 3
M_MMAP_THRESHOLD = -3  # From malloc.h.
PLAIN = {"controls": False, "checks": False}


def mean_colour(inputs):
    return inputs.mean(dim=(2, 3))


def hoarding(inputs, hoard=[]):  # noqa: B006
    """A target that leaks: it keeps one channel of every image, in torch's own memory."""
    hoard.append(inputs[:, 0].byte())
    return mean_colour(inputs)


def peak_growth(verb, images, options):
    """How many bytes this process's peak resident memory rises by, from FEW images to MANY."""
    import resource

    # glibc keeps freed blocks, for a time that varies. This makes it hand them back at once.
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**16)
    torch.set_num_threads(1)  # Threads that wait for each other are slow on a busy machine.
    peaks = []
    # With small chunks, the images in hand are few beside those that a leak would hold.
    with patch("zqba.data.streaming.CHUNK_IMAGES", 16):
        for limit in (FEW, FEW, MANY):  # The first ends by importing what writes the output.
            getattr(zqba, verb)(images, attack="checkerboard", limit=limit, **options)
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    return (peaks[2] - peaks[1]) * (1 if sys.platform == "darwin" else 1024)


@pytest.fixture
def growth_in_new_process(tmp_path):
    if "forkserver" not in multiprocessing.get_all_start_methods():
        pytest.skip("there is no fork on this system")
    (images := tmp_path / "images").mkdir()
    PIL.Image.new("RGB", (SIDE, SIDE), "teal").save(images / "0.png")
    # Numba caches its loops now. Compiling in the new process would set a peak that hides a leak.
    zqba.perturb(images, attack="checkerboard")
    for number in range(1, MANY):
        os.link(images / "0.png", images / f"{number}.png")

    def measure(verb, **options):
        options |= {"output": tmp_path / "output", "device": "cpu", "progress": False}
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            return pool.submit(peak_growth, verb, images, options).result()

    return measure


@pytest.mark.parametrize(
    ("verb", "options"), [("evaluate", {"target": mean_colour, **PLAIN}), ("perturb", {})]
)
def test_ten_times_the_images_are_not_held_in_memory(growth_in_new_process, verb, options):
    assert growth_in_new_process(verb, **options) < ALLOWED_GROWTH


def test_the_measure_of_memory_sees_a_leak_in_torch(growth_in_new_process):
    assert growth_in_new_process("evaluate", target=hoarding, **PLAIN) > ALLOWED_GROWTH
