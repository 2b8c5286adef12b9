"""A bank's file is made by moving the journal's pieces into it."""

import errno
import shutil
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import zqba
from zqba.attacks.banks.saliency import SaliencyExtractor
from zqba.core.resuming import Journal

CHUNKS = 3


@pytest.fixture
def make(project, monkeypatch, net):
    monkeypatch.setattr("zqba.data.streaming.CHUNK_IMAGES", 48 // CHUNKS)

    def make(output, thumbnails=True):
        zqba.bank("images", net, output=output, thumbnails=thumbnails)
        return Path(output).read_bytes()

    return make


@pytest.fixture
def computed(monkeypatch):
    """Gets an item for each chunk whose maps are taken."""
    chunks, take = [], SaliencyExtractor.__call__
    monkeypatch.setattr(SaliencyExtractor, "__call__", lambda *a: chunks.append(None) or take(*a))
    return chunks


@pytest.fixture
def stop_at_move(make, monkeypatch):
    """Stops when the piece has given up an array, and the file does not have it yet."""

    def stop(move, output):
        stores, store = [], Journal.store

        def store_and_stop(*arguments):
            store(*arguments)
            stores.append(None)
            if len(stores) == CHUNKS + move:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(Journal, "store", store_and_stop)
            with pytest.raises(KeyboardInterrupt):
                make(output)

    return stop


@pytest.mark.parametrize("thumbnails", [False, True])
def test_writing_a_bank_takes_hardly_more_disk_than_the_bank(make, monkeypatch, thumbnails):
    (disk := Path("disk")).mkdir()
    sizes = []

    def measured(function):
        def measure(*arguments, **options):
            sizes.append(sum(path.stat().st_size for path in disk.rglob("*") if path.is_file()))
            return function(*arguments, **options)

        return measure

    # The folder is at its fullest just before something in it shrinks or goes.
    for owner, name in (Journal, "store"), (Path, "replace"), (Path, "unlink"), (shutil, "rmtree"):
        monkeypatch.setattr(owner, name, measured(getattr(owner, name)))
    monkeypatch.setattr("tempfile.TemporaryFile", None)  # It would have no name to be counted by.
    size = len(make(disk / "bank", thumbnails))
    assert size <= max(sizes) <= 1.05 * size


@pytest.mark.parametrize("thumbnails", [False, True])
def test_the_file_is_the_one_that_safetensors_writes(project, data, net, thumbnails):
    def dead_on_black(images):
        return net(images) * (images.amax((1, 2, 3)) > 0)[:, None]

    rasters = [np.zeros_like(data[0][0])] * 17 + data[0][:3]  # The first chunk gives no map.
    options = {"surrogate": dead_on_black, "labels": ["é", "b"] * 10, "thumbnails": thumbnails}
    made = zqba.bank(rasters, output="joined", **options)
    zqba.save_bank(zqba.bank(rasters, **options), "saved", thumbnails=thumbnails)
    assert Path("joined").read_bytes() == Path("saved").read_bytes()
    assert (len(made), made.thumbnails is not None) == (3, thumbnails)


@pytest.mark.parametrize("move", [1, CHUNKS, CHUNKS + 2])
def test_a_stop_while_joining_costs_one_chunk_and_not_the_old_bank(
    make, stop_at_move, computed, move
):
    old = Path("bank.safetensors").read_bytes()
    stop_at_move(move, "bank.safetensors")
    assert Path("bank.safetensors").read_bytes() == old
    resumed = make("bank.safetensors")
    assert len(computed) == CHUNKS + 1
    assert resumed == make("unbroken")


def test_maps_that_were_moved_are_found_after_an_image_has_changed(make, stop_at_move, computed):
    stop_at_move(CHUNKS + 1, "bank")
    Path("images/0/000.png").write_bytes(b"no longer an image")
    PIL.Image.new("RGB", (24, 24), "red").save("images/0/003.png")
    resumed = make("bank")
    assert len(computed) == CHUNKS + 1
    assert resumed == make("unbroken")


def test_maps_that_were_damaged_after_their_move_are_taken_again(make, stop_at_move):
    stop_at_move(CHUNKS, "bank")
    (joined,) = Path().glob(".zqba-unfinished-*/*/files/*")
    joined.write_bytes(joined.read_bytes()[:-100] + bytes(range(100)))
    assert make("bank") == make("unbroken")


def test_a_link_may_lead_to_another_disk(make, monkeypatch):
    def replace_within_folder(path, target, replace=Path.replace):
        if path.resolve().parent != target.parent:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return replace(path, target)

    Path("link").symlink_to("elsewhere/bank")
    monkeypatch.setattr(Path, "replace", replace_within_folder)
    assert make("link") == Path("elsewhere/bank").read_bytes()
    assert len(zqba.load_bank("link")) == 48
