"""Parquet in shards, and Parquet that holds paths."""

import datasets
import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import grainy_rasters, pictures, write_parquet

from zqba import InputError
from zqba.core.images import Label
from zqba.data import Stream, open_images

RASTERS, LABELS = grainy_rasters(30, seed=0, size=(12, 12))
NAMES = ["red", "green", "blue"]


def write_shards(folder, split):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{split}-0000{shard}-of-00002.parquet" for shard in range(2)]
    write_parquet(paths[0], RASTERS[:13], LABELS[:13], NAMES)
    write_parquet(paths[1], RASTERS[13:], LABELS[13:], NAMES)
    return paths


def write_files(folder):
    folder.mkdir(parents=True)
    for number, raster in enumerate(RASTERS[:2]):
        PIL.Image.fromarray(raster).save(folder / f"{number}.png")
    return sorted(folder.iterdir())


def test_shards_read_as_one_file_does(tmp_path):
    paths = write_shards(tmp_path / "repository/data", "test")
    PIL.Image.fromarray(RASTERS[0]).save(tmp_path / "repository/banner.png")
    for source in (tmp_path / "repository", f"{tmp_path}/*/data/test-*", paths):
        found = pictures(source)
        assert np.array_equal([picture.raster for picture in found], RASTERS)
        assert (found[13].id, found[13].label) == ("1/000013", Label("green", 1))
        assert set(open_images(source).paths) == set(paths)
    for picture in pictures(open_images(paths).sample(7)):
        assert np.array_equal(picture.raster, RASTERS[int(picture.id[-6:])])


def test_shards_of_several_splits_get_a_glob_for_one(tmp_path):
    for split in ("train", "validation"):
        write_shards(tmp_path / "data", split)
    with pytest.raises(InputError, match=r"splits: data/train.*validation") as refusal:
        open_images(tmp_path)
    assert len(open_images(str(refusal.value).split("'")[1])) == 30


def test_a_missing_shard_is_noticed_unless_a_glob_chooses(tmp_path):
    write_shards(tmp_path, "test")[1].unlink()
    with pytest.raises(InputError, match="1 of the 2 shards"):
        open_images(tmp_path)
    assert len(open_images(tmp_path / "test-*.parquet")) == 13


@pytest.mark.parametrize(
    "cells",
    [
        lambda files: ["images/0.png", "images\\1.png"],
        lambda files: [{"path": str(file)} for file in files],
        lambda files: [file.read_bytes() for file in files],
        lambda files: [{"bytes": None, "path": f"images/{file.name}"} for file in files],
        lambda files: [{"bytes": files[0].read_bytes()}, {"bytes": None, "path": "images/1.png"}],
    ],
)
def test_a_row_may_hold_its_image_or_point_to_it(tmp_path, cells):
    column = cells(write_files(tmp_path / "images"))
    pq.write_table(pa.table({"image": column, "label": [0, 1]}), tmp_path / "set.parquet")
    assert np.array_equal([p.raster for p in pictures(tmp_path / "set.parquet")], RASTERS[:2])
    is_listed = tmp_path / "images/1.png" in open_images(tmp_path / "set.parquet").paths
    assert is_listed != isinstance(column[1], bytes)


@pytest.mark.parametrize("is_relative", [False, True])
def test_paths_lead_out_of_the_folder_only_into_data(tmp_path, is_relative):
    files = write_files(tmp_path / "private")
    paths = [f"../private/{file.name}" if is_relative else str(file) for file in files]
    dataset = datasets.Dataset.from_dict({"image": paths}).cast_column("image", datasets.Image())
    (tmp_path / "set").mkdir()
    pq.write_table(dataset.data.table, path := tmp_path / "set/set.parquet")
    with pytest.raises(InputError, match=r"leads out of .* --data"):
        pictures(path)
    assert len(pictures(path, data=tmp_path / "private")) == 2


def test_rows_without_an_image_are_skipped(tmp_path):
    write_files(tmp_path / "images")
    pq.write_table(pa.table({"path": ["images/0.png", None, "gone.png"]}), tmp_path / "s.parquet")
    stream = Stream(open_images(tmp_path / "s.parquet"))
    assert [picture.id for chunk in stream for picture in chunk] == ["000000"]
    assert [skipped.id for skipped in stream.skipped] == ["000001", "000002"]


def test_a_lone_column_that_may_be_the_labels_is_asked_about(tmp_path):
    table = pa.table({"image": ["a.png"] * 4, "digit": [0, 1, 0, 1]})
    pq.write_table(table, tmp_path / "set.parquet")
    with pytest.raises(InputError, match="If 'digit' holds the labels"):
        open_images(tmp_path / "set.parquet")


def test_a_lone_column_of_flags_is_not_taken_for_labels(tmp_path):
    write_parquet(path := tmp_path / "set.parquet", RASTERS, LABELS)
    flags = pa.array([label == 0 for label in LABELS])
    pq.write_table(pq.read_table(path).set_column(1, "is_flagged", flags), path)
    assert open_images(path).classes() == []
