import functools
import hashlib
import http.server
import pickle
import shutil
import threading

import numpy as np
import PIL.Image
import pytest
from support import pictures, write_class_folders, write_parquet
from torchvision.datasets import CIFAR10, CIFAR100

from zqba import InputError
from zqba.core.images import Label
from zqba.data import open_images
from zqba.data.sources.named import DATASETS, training_split

RASTERS = np.random.default_rng(0).integers(256, size=(4, 32, 32, 3), dtype=np.uint8)
PLANES = RASTERS.transpose(0, 3, 1, 2).reshape(4, -1)
LABELS, NAMES = [2, 0, 1, 2], ["airplane", "automobile", "bird"]


def assert_is_the_sample(found):
    by_pixels = {picture.raster.tobytes(): picture.label.name for picture in found}
    assert by_pixels == {r.tobytes(): NAMES[n] for r, n in zip(RASTERS, LABELS, strict=True)}


def write_tiny_imagenet(root):
    for path in ("train/n01/images/a.JPEG", "val/images/v0.JPEG", "val/images/v1.JPEG"):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(RASTERS[0]).save(root / path)
    shutil.copytree(root / "val/images", root / "test/images")
    (root / "wnids.txt").write_text("n01\nn02\n")
    (root / "val/val_annotations.txt").write_text("v1.JPEG\tn01\t0\t0\t9\t9\nv0.JPEG\tn02\t0\n")


@pytest.fixture
def pickled(tmp_path):
    folder = tmp_path / CIFAR10.base_folder
    folder.mkdir()
    (folder / "test_batch").write_bytes(pickle.dumps({"data": PLANES, "labels": LABELS}))
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": NAMES}))
    return folder


def test_pickles_with_the_right_checksum_are_read(pickled, monkeypatch):
    def md5(name):
        return hashlib.md5((pickled / name).read_bytes()).hexdigest()

    monkeypatch.setattr(CIFAR10, "train_list", [])
    monkeypatch.setattr(CIFAR10, "test_list", [["test_batch", md5("test_batch")]])
    monkeypatch.setitem(CIFAR10.meta, "md5", md5("batches.meta"))
    assert_is_the_sample(pictures("cifar10:test", data=pickled.parent))


def test_other_pickles_are_never_opened(pickled, monkeypatch):
    monkeypatch.setattr(pickle, "load", lambda *_, **__: pytest.fail("it was unpickled"))
    with pytest.raises(InputError, match="differ from the published"):
        open_images("cifar10:test", data=pickled.parent)


def test_the_archives_are_torchvisions():
    for ours, theirs in ((DATASETS["cifar10"], CIFAR10), (DATASETS["cifar100"], CIFAR100)):
        assert (ours.md5, ours.folder) == (theirs.tgz_md5, theirs.base_folder)


@pytest.mark.parametrize(
    ("name", "folder", "file", "names_file", "coarse"),
    [
        ("cifar10:test", "cifar-10-batches-bin", "test_batch.bin", "batches.meta.txt", []),
        ("cifar10:train", "cifar-10-batches-bin", "data_batch_1.bin", "batches.meta.txt", []),
        ("cifar100:train", "cifar-100-binary", "train.bin", "fine_label_names.txt", [19]),
    ],
)
def test_binary_records_are_read(tmp_path, name, folder, file, names_file, coarse):
    (tmp_path / folder).mkdir()
    records = b"".join(bytes([*coarse, n, *row]) for n, row in zip(LABELS, PLANES, strict=True))
    (tmp_path / folder / file).write_bytes(records)
    (tmp_path / folder / names_file).write_text("\n".join(NAMES) + "\n\n")
    assert_is_the_sample(pictures(name, data=tmp_path))
    (tmp_path / folder / file).write_bytes(records[:-1])
    with pytest.raises(InputError, match="damaged"):
        open_images(name, data=tmp_path)


@pytest.mark.parametrize(
    "path", ["cifar10/test.parquet", "CIFAR-10/plain_text/test-00000-of-00001.parquet"]
)
def test_parquet_is_found_from_above_or_inside(tmp_path, path):
    (tmp_path / path).parent.mkdir(parents=True)
    write_parquet(tmp_path / path, RASTERS, LABELS, NAMES)
    for data in (tmp_path, tmp_path / path.partition("/")[0]):
        assert_is_the_sample(pictures("cifar10:test", data=data))


def test_a_split_may_be_in_shards_if_they_are_all_there(tmp_path):
    (folder := tmp_path / "cifar10/data").mkdir(parents=True)
    for shard, rows in enumerate((slice(3), slice(3, 4))):
        path = folder / f"test-0000{shard}-of-00002.parquet"
        write_parquet(path, RASTERS[rows], LABELS[rows], NAMES)
    write_parquet(folder / "train-00000-of-00001.parquet", RASTERS[:1], [0], NAMES)
    assert_is_the_sample(pictures("cifar10:test", data=tmp_path))
    assert len(open_images(training_split(tmp_path / "cifar10"))) == 1
    path.unlink()
    with pytest.raises(InputError, match="1 of the 2 shards"):
        open_images("cifar10:test", data=tmp_path)


def test_one_cifar_is_not_taken_for_the_other(tmp_path):
    write_class_folders(tmp_path / "CIFAR-100-dataset/test", RASTERS, [NAMES[n] for n in LABELS])
    assert_is_the_sample(pictures("cifar100:test", data=tmp_path))
    for data in (tmp_path, tmp_path / "CIFAR-100-dataset"):
        with pytest.raises(InputError, match="does not hold cifar10:test"):
            open_images("cifar10:test", data=data)


def test_tiny_imagenet_splits_get_their_labels(tmp_path):
    root = tmp_path / "tiny-imagenet-200"
    write_tiny_imagenet(root)

    def labels(source, **options):
        return [picture.label for picture in pictures(source, **options)]

    assert labels("tiny-imagenet:train", data=tmp_path) == [Label("n01")]
    assert labels("tiny-imagenet:val", data=tmp_path) == [Label("n02"), Label("n01")]
    assert labels(root / "val") == labels(root / "val/images") == [Label("n02"), Label("n01")]
    assert labels(root / "test") == [None, None]
    with pytest.raises(InputError, match="one split"):
        open_images(root)
    assert training_split(root) == root / "train"


@pytest.mark.parametrize("name", ["cifar10", "cifar10:val", "tiny-imagenet:test"])
def test_a_name_needs_one_of_its_splits(name, tmp_path):
    with pytest.raises(InputError, match="Give a split"):
        open_images(name, data=tmp_path)


def test_a_download_is_checked_and_happens_once(tmp_path, monkeypatch):
    write_tiny_imagenet(tmp_path / "site/tiny-imagenet-200")
    archive = shutil.make_archive(tmp_path / "tiny", "zip", tmp_path / "site")
    md5 = hashlib.md5((tmp_path / archive).read_bytes()).hexdigest()
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)

    def publish(server, md5):
        url = f"http://127.0.0.1:{server.server_port}/tiny.zip"
        moved = DATASETS["tiny-imagenet"]._replace(url=url, md5=md5)
        monkeypatch.setitem(DATASETS, "tiny-imagenet", moved)

    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        publish(server, "0" * 32)
        with pytest.raises(InputError, match="Cannot download"):
            open_images("tiny-imagenet:val")
        publish(server, md5)
        assert len(pictures("tiny-imagenet:val")) == 2
        server.shutdown()
    assert len(pictures("tiny-imagenet:train")) == 1
