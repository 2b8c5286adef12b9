import datasets
import numpy as np
import PIL.Image
import pytest
from support import pictures

from zqba import InputError
from zqba.core.images import Label
from zqba.data import open_images

RASTERS = np.random.default_rng(0).integers(256, size=(3, 12, 14, 3), dtype=np.uint8)
EXPECTED = [Label(index=2), Label(index=0), Label(index=1)]


def assert_is_the_sample(found, labels=EXPECTED):
    assert np.array_equal([picture.raster for picture in found], RASTERS)
    assert [picture.label for picture in found] == labels


@pytest.mark.parametrize(
    "arrays",
    [
        {"images": RASTERS, "labels": [2, 0, 1]},
        {"x": RASTERS.transpose(0, 3, 1, 2) / 255, "y": [[2.0], [0.0], [1.0]]},
        {"arr_0": RASTERS, "arr_1": np.eye(3)[[2, 0, 1]]},
    ],
)
def test_npz_is_read_in_its_usual_shapes(tmp_path, arrays):
    np.savez_compressed(tmp_path / "set.npz", **arrays)
    assert_is_the_sample(pictures(tmp_path / "set.npz"))


def test_npz_with_two_splits_asks_which(tmp_path):
    splits = {"x_train": RASTERS[:1], "y_train": [0], "x_test": RASTERS, "y_test": [2, 0, 1]}
    np.savez(tmp_path / "set.npz", classes=list("abc"), **splits)
    with pytest.raises(InputError, match=r"set\.npz:NAME"):
        open_images(tmp_path / "set.npz")
    named = [Label("c", 2), Label("a", 0), Label("b", 1)]
    assert_is_the_sample(pictures(f"{tmp_path}/set.npz:x_test"), named)


def test_npz_is_not_unpickled_and_has_a_limit(tmp_path, monkeypatch):
    np.savez(tmp_path / "set.npz", images=RASTERS, labels=np.array([{}, {}, {}]))
    with pytest.raises(InputError, match="does not unpickle"):
        open_images(tmp_path / "set.npz")
    monkeypatch.setattr("zqba.data.sources.npz.MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="limit"):
        open_images(tmp_path / "set.npz")


def test_a_hugging_face_dataset_is_read_as_it_is_stored():
    features = datasets.Features(image=datasets.Image(), kind=datasets.ClassLabel(names=[*"abc"]))
    columns = {"image": list(map(PIL.Image.fromarray, RASTERS[::-1])), "kind": [1, 0, 2]}
    dataset = datasets.Dataset.from_dict(columns, features).select([2, 1, 0])
    named = [Label("c", 2), Label("a", 0), Label("b", 1)]
    assert_is_the_sample(pictures(dataset.with_transform(lambda batch: 1 / 0)), named)
    with pytest.raises(InputError, match="one whole split"):
        open_images(datasets.DatasetDict(test=dataset))


def test_npz_does_not_take_the_labels_of_another_split(tmp_path):
    np.savez(tmp_path / "set.npz", x_train=RASTERS, y_train=[2, 0, 1], x_test=RASTERS)
    assert_is_the_sample(pictures(f"{tmp_path}/set.npz:x_test"), [None] * 3)


@pytest.mark.parametrize("arrays", [{"gt": [2, 0, 1]}, {"classes": ["cat", "dog", "cat"]}])
def test_npz_asks_about_an_array_that_may_be_the_labels(tmp_path, arrays):
    np.savez(tmp_path / "set.npz", images=RASTERS, files=list("abc"), **arrays)
    with pytest.raises(InputError, match=f"If '{min(arrays)}' holds the labels"):
        open_images(tmp_path / "set.npz")
    assert_is_the_sample(pictures(tmp_path / "set.npz", use_labels=False), [None] * 3)


def test_npz_finds_a_split_inside_a_word(tmp_path):
    np.savez(tmp_path / "set.npz", y_train=[0, 0, 0], Xtest=RASTERS, y_test=[2, 0, 1])
    assert_is_the_sample(pictures(tmp_path / "set.npz"))


@pytest.mark.parametrize(
    ("images", "labels", "is_labelled"),
    [
        ("x_holdout", ["y_test"], False),
        ("x_eval", ["y_test"], False),
        ("x_test", ["y_test", "y_eval"], True),
        ("x_val", ["y_val", "y_dev"], True),
        ("images", ["device_labels"], True),
    ],
)
def test_an_array_takes_only_the_labels_of_its_own_split(tmp_path, images, labels, is_labelled):
    columns = dict(zip(labels, ([2, 0, 1], [0, 0, 0]), strict=False))
    np.savez(tmp_path / "set.npz", **{images: RASTERS}, **columns)
    assert_is_the_sample(pictures(tmp_path / "set.npz"), EXPECTED if is_labelled else [None] * 3)
