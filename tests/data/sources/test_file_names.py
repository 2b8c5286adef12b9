"""Images from a dataset that records their files' names keep them."""

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import read_pngs, write_class_folders
from torch.utils.data import ConcatDataset, Subset
from torchvision.datasets import ImageFolder

import zqba
from zqba.data import open_images


@pytest.fixture
def folder(tmp_path, data):
    write_class_folders(tmp_path / "set", data[0][:3], ["cat", "dog", "cat"])
    return tmp_path / "set"


def ids(source):
    return [entry.id for entry in open_images(source).entries]


def test_a_torch_dataset_is_written_as_its_folder_is(folder, tmp_path):
    zqba.perturb(dataset := ImageFolder(folder), output=tmp_path / "out")
    assert read_pngs(tmp_path / "out").keys() == read_pngs(folder).keys()
    assert ids(Subset(dataset, [2])) == ["dog/001.png"]
    assert ids(ConcatDataset([dataset, dataset]))[2:4] == ["1/000002", "0/000003"]


def test_a_hugging_face_dataset_keeps_the_names_but_no_absolute_path(folder):
    columns = {"image": sorted(map(str, folder.glob("*/*"))), "label": [0, 0, 1]}
    dataset = datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
    assert ids(dataset) == ["0/000.png", "0/002.png", "1/001.png"]
    assert ids(dataset.select([2, 0])) == ids(Subset(dataset, [2, 0])) == ["1/001.png", "0/000.png"]


@pytest.mark.parametrize("in_struct", [True, False])
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["a.jpg", "b.jpg"], ["0/a.jpg", "1/b.jpg"]),
        (["x/a.jpg", ".\\y\\a.jpg"], ["x/a.jpg", "y/a.jpg"]),
        (["../../a.jpg", "C:\\Users\\me\\b.jpg"], ["0/a.jpg", "1/b.jpg"]),
        (["/home/me/a.jpg", "zip://x/b.jpg::/tmp/all.zip"], ["0/a.jpg", "1/b.jpg"]),
        (["x/a.jpg", "x/a.jpg"], ["0/000000", "1/000001"]),
        *((["a.jpg", odd], ["0/000000", "1/000001"]) for odd in (None, "", "..", "x/", "a\0")),
    ],
)
def test_a_parquet_file_names_its_images_safely(folder, tmp_path, files, expected, in_struct):
    png = (folder / "dog/001.png").read_bytes()
    columns = {"image": [png, png], "file_name": files}
    if in_struct:
        columns = {"image": [{"bytes": png, "path": file} for file in files]}
    pq.write_table(pa.table(columns | {"label": [0, 1]}), tmp_path / "set.parquet")
    done = zqba.perturb(tmp_path / "set.parquet", output=tmp_path / "out")
    assert [image.id for image in done.images] == expected
    assert len(read_pngs(tmp_path / "out")) == 2
