import json

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from support import as_inputs, pictures, textured, write_class_folders, write_parquet

import zqba
from zqba import InputError
from zqba.core.images import Label
from zqba.data import Stream, open_images

RASTER = textured(np.random.default_rng(0), 16, 20)


def save(path, raster=RASTER, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(raster).save(path, **options)


def test_a_folder_is_read_in_path_order_without_system_files(tmp_path):
    for name in ("b.PNG", "a.jpg", "a.png", "café au lait.jpeg", ".hidden/c.png", "__MACOSX/a.png"):
        save(tmp_path / name)
    for name in (".DS_Store", "._a.jpg", "Thumbs.db", "notes.txt"):
        (tmp_path / name).write_bytes(b"junk")
    found = pictures(tmp_path)
    assert [p.id for p in found] == ["a.jpg", "a.png", "b.PNG", "café au lait.jpeg"]
    assert {p.label for p in found} == {None}


def test_class_folders_give_labels_and_links_are_followed_once(tmp_path):
    for name in ("set/2/a.png", "set/10/images/a.png", "elsewhere/a.png"):
        save(tmp_path / name)
    (tmp_path / "set/cat").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/2/loop").symlink_to(tmp_path / "set")
    labels = [picture.label for picture in pictures(tmp_path / "set")]
    assert labels == [Label(index=10), Label(index=2), Label("cat")]


def test_a_limit_takes_from_every_class_where_images_are_sorted_by_class(tmp_path, data):
    write_class_folders(tmp_path, *data)
    assert [p.label.index for p in pictures(tmp_path, limit=7)] == [0, 0, 0, 1, 1, 2, 2]
    assert [p.label.index for p in pictures(data[0][:4], labels=[0, 0, 1, 0], limit=2)] == [0, 0]


def test_parquet_gives_pixels_and_named_labels_across_row_groups(tmp_path, data):
    write_parquet(tmp_path / "set.parquet", *data, names=["red", "green", "blue"])
    found = pictures(tmp_path / "set.parquet")
    assert np.array_equal([picture.raster for picture in found], data[0])
    assert (found[4].id, found[4].label) == ("1/000004", Label("green", 1))
    sampled = pictures(open_images(tmp_path / "set.parquet").sample(3))
    rows = [int(picture.id[-6:]) for picture in sampled]
    assert np.array_equal([picture.raster for picture in sampled], [data[0][row] for row in rows])
    assert rows[-1] > 10


def test_perturbed_rows_keep_their_labels_and_stay_in_their_folder(tmp_path, data):
    write_parquet(tmp_path / "set.parquet", *data, names=["../red", "green", "blue"])
    zqba.perturb(tmp_path / "set.parquet", attack="noise", output=tmp_path / "out")
    assert {path.name for path in tmp_path.iterdir()} == {"set.parquet", "out"}
    written = {picture.id[:-4]: picture.label for picture in pictures(tmp_path / "out")}
    assert written == {picture.id: picture.label for picture in pictures(tmp_path / "set.parquet")}


def test_withheld_parquet_labels_are_no_labels(tmp_path):
    write_parquet(tmp_path / "set.parquet", [RASTER], [-1], names=["cat"])
    assert pictures(tmp_path / "set.parquet")[0].label is None


@pytest.mark.parametrize("threads", [1, 8])
def test_a_damaged_file_is_named_and_the_rest_keep_their_order(tmp_path, monkeypatch, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    names = [f"{number:02}.jpg" for number in range(20)]
    for name in names:
        save(tmp_path / name)
    (tmp_path / "07.jpg").write_bytes((tmp_path / "07.jpg").read_bytes()[:-40])
    stream = Stream(open_images(tmp_path))
    assert [picture.id for chunk in stream for picture in chunk] == names[:7] + names[8:]
    assert [skipped.id for skipped in stream.skipped] == ["07.jpg"]


def test_unusable_paths_get_a_clear_error(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "fake.parquet").write_text("not parquet")
    save(tmp_path / "small.png", RASTER[:10])
    pq.write_table(pa.table({"text": ["a"]}), tmp_path / "text.parquet")
    messages = {
        "absent": "does not exist",
        "empty": "holds no images",
        "fake.parquet": "not a readable Parquet",
        "text.parquet": "image column",
        "small.png": "11x11 window",
    }
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            pictures(tmp_path / name)


@pytest.mark.parametrize(
    "convert",
    [
        np.stack,
        as_inputs,
        lambda rasters: np.stack(rasters) / 255,
        lambda rasters: torch.from_numpy(np.stack(rasters)).permute(0, 3, 1, 2),
        lambda rasters: [PIL.Image.fromarray(raster) for raster in rasters],
        lambda rasters: torch.utils.data.TensorDataset(as_inputs(rasters), torch.arange(48)),
    ],
)
def test_every_layout_in_memory_gives_the_same_pixels(data, convert):
    assert np.array_equal([picture.raster for picture in pictures(convert(data[0]))], data[0])


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ((as_inputs([RASTER]) - 0.45) / 0.225, "mean and std belong to the model"),
        (as_inputs([RASTER]) * 255, r"must be in 0\.\.1"),
        (as_inputs([RASTER]) * torch.nan, "NaN"),
        (np.zeros((12, 20, 20), np.uint8), "Cannot tell the channels"),
        (RASTER.astype(np.int64), "not int64"),
        (iter([RASTER]), "Cannot take images"),
        ([], "no images"),
    ],
)
def test_doubtful_arrays_are_refused(images, message):
    with pytest.raises(InputError, match=message):
        pictures(images)


def test_every_sample_format_is_read_as_a_viewer_shows_it(shared):
    folder = shared / "image-formats"
    expectations = json.loads((folder / "expected.json").read_text())
    found = {picture.id: picture for picture in pictures(folder)}
    # This file's figures are of its first image. Viewers show its primary one, which is grey.
    del expectations["heic/zPug_3.heic"]
    assert found["heic/zPug_3.heic"].raster.mean((0, 1)) == pytest.approx([67.3] * 3, abs=1)
    for name, expected in expectations.items():
        if min(expected["height"], expected["width"]) < 11:
            assert name not in found
            continue
        raster = found[name].raster
        assert np.array_equal(pictures(folder / name)[0].raster, raster), f"{name}, given alone"
        assert raster.shape == (expected["height"], expected["width"], 3), name
        converted = expected["pillow_mode"] == "CMYK" and expected["icc"]
        key = "_srgb" if converted else "_on_white" if expected["alpha"] else ""
        assert raster.mean((0, 1)) == pytest.approx(expected[f"mean_rgb{key}"], abs=2), name
        if not key:
            halves = np.split(raster, [expected["height"] // 2])
            quadrants = [q for half in halves for q in np.split(half, [expected["width"] // 2], 1)]
            means = np.array([quadrant.mean((0, 1)) for quadrant in quadrants])
            assert means == pytest.approx(np.array(expected["quadrant_mean_rgb"]), abs=2), name
        if expected["pillow_mode"] in ("RGB", "RGBA"):
            assert (found[name].colour_profile is not None) == expected["icc"], name


def test_a_list_of_labels_is_refused_for_a_source_that_has_its_own(tmp_path):
    save(tmp_path / "cat/a.png")
    with pytest.raises(InputError, match="bring their own labels"):
        open_images(tmp_path, labels=[0])
