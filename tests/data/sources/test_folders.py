"""Folders as people have them: with links, odd files, splits and metadata tables."""

import json
import os

import datasets
import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import pictures

import zqba
from zqba import InputError
from zqba.core.images import Label
from zqba.data import Stream, open_images
from zqba.data.sources.named import training_split


def save(root, *names, kind="PNG"):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(list(name.encode())).integers(256, size=(12, 12, 3))
        PIL.Image.fromarray(pixels.astype(np.uint8)).save(root / name, kind)


def outcome(source, **options):
    """The label of each image that was read, and the reason for each that was skipped."""
    stream = Stream(open_images(source, **options))
    stream.images.classes()
    labels = {picture.id: picture.label for chunk in stream for picture in chunk}
    return labels, {skipped.id: skipped.reason for skipped in stream.skipped}


def covers(images, path):
    return any(path.resolve().is_relative_to(source.resolve()) for source in images.paths)


def test_an_image_is_read_whatever_its_name(tmp_path):
    names = ["cat/1.2.840.1", "cat/a", "cat/b.dcm", "cat/c.jpg?w=200", "cat/d.download"]
    save(tmp_path, *names)
    assert outcome(tmp_path) == (dict.fromkeys(names, Label("cat")), {})


def test_images_in_other_formats_are_skipped_and_side_files_are_not(tmp_path):
    save(tmp_path, "cat/a.png", "cat/a.png.bak")
    save(tmp_path, "cat/raw.CR2", kind="TIFF")
    others = ["cat/IM0001", "cat/b.jxl", "cat/c.nii.gz", "cat/d.exr", "logo.psd"]
    for name in [*others, "model.pt", "cat/a.xml", "all.zip"]:
        (tmp_path / name).write_bytes(bytes(128) + b"DICM")
    for name in ("LICENSE", "README.txt", "cat/Makefile", "labels.csv", "train.py"):
        (tmp_path / name).write_text("Plain words.\n")
    labels, skipped = outcome(tmp_path)
    assert labels == {"cat/a.png": Label("cat")}
    assert set(skipped) == {*others, "cat/raw.CR2"}
    assert "does not read .cr2" in skipped["cat/raw.CR2"]


def test_broken_links_are_skipped_by_name_even_under_a_limit(tmp_path):
    save(tmp_path, "cat/a.png", "cat/b.png")
    for name in ("dog", "001.Albatross", "cat/c.png", "README.txt"):
        (tmp_path / name).symlink_to(tmp_path / "unmounted")
    (tmp_path / "loop").symlink_to("loop")
    os.mkfifo(tmp_path / "cat/pipe.png")
    labels, skipped = outcome(tmp_path, limit=1)
    assert labels == {"cat/a.png": Label("cat")}
    assert set(skipped) == {"dog", "001.Albatross", "cat/c.png", "loop", "cat/pipe.png"}
    assert str(tmp_path) not in str(skipped)


def test_a_folder_that_cannot_be_listed_is_skipped_by_name(tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):
        if os.fspath(path).endswith("dog"):  # Permissions would not stop root.
            raise PermissionError(13, "Permission denied", str(path))
        return real(path)

    save(tmp_path, "cat/a.png", "dog/a.png")
    monkeypatch.setattr(os, "scandir", scandir)
    assert outcome(tmp_path)[1] == {"dog": "it could not be opened (Permission denied)"}
    with pytest.raises(InputError, match="cannot be listed"):
        open_images(tmp_path / "dog")


def test_a_broken_class_link_gives_status_3(project, run_command):
    (project / "images/3").symlink_to("gone")
    run_command("evaluate images --target models.py:target --attack noise -o run", status=3)
    run_command("perturb images --attack noise -o out", status=3)
    manifest = json.loads((project / "out/manifest.json").read_text())
    assert [skipped["id"] for skipped in manifest["skipped"]] == ["3"]


def test_a_label_table_needs_no_row_for_what_is_skipped(tmp_path):
    save(tmp_path, "a.png", "b.png")
    for name in ("a.cr2", "c.dcm"):
        (tmp_path / name).write_bytes(bytes(9))
    (tmp_path / "t.csv").write_text("a,0\nb,1\n")
    labels, skipped = outcome(tmp_path, labels=tmp_path / "t.csv")
    assert ([label.index for label in labels.values()], len(skipped)) == ([0, 1], 2)


def test_a_reason_holds_no_absolute_path(tmp_path):
    class Private:
        def __len__(self):
            return 2

        def __getitem__(self, row):
            if row:
                raise OSError(f"cannot use '{tmp_path}/my files/a.png' or {tmp_path}/b.png")
            return tmp_path / "a.png"

    save(tmp_path, "a.png")
    (missing,) = outcome([tmp_path / "a.png", tmp_path / "gone.png"])[1].values()
    assert missing == "it could not be read (No such file or directory)"
    (failed,) = outcome(Private())[1].values()
    assert failed == "it could not be read (OSError: cannot use 'a.png' or b.png)"


def test_paths_cover_what_links_lead_to_and_nothing_beside_it(tmp_path):
    save(tmp_path, "out/cat/a.png", "single/b.png", "set/fox/c.png")
    (tmp_path / "set/cat").symlink_to("../out/cat")
    (tmp_path / "hop.png").symlink_to("single/b.png")
    (tmp_path / "set/fox/b.png").symlink_to(tmp_path / "hop.png")
    images = open_images(tmp_path / "set", limit=1)
    assert all(covers(images, tmp_path / name) for name in ("out/cat/a.png", "single/b.png"))
    assert not covers(images, tmp_path / "single/new")


def test_many_linked_files_need_few_paths(tmp_path):
    (tmp_path / "set").mkdir()
    save(tmp_path / "store", *(f"{number}.png" for number in range(100)))
    for file in (tmp_path / "store").iterdir():
        (tmp_path / "set" / file.name).symlink_to(file)
    assert set(open_images(tmp_path / "set").paths) == {tmp_path / "set", tmp_path / "store"}


def test_an_output_that_the_input_links_into_is_refused(tmp_path):
    save(tmp_path, "photos/cat/a.png")
    zqba.perturb(tmp_path / "photos", attack="noise", output=tmp_path / "out")
    (tmp_path / "photos/dog").symlink_to(tmp_path / "out/cat")
    with pytest.raises(InputError, match="Give -o"):
        zqba.perturb(tmp_path / "photos", attack="noise", output=tmp_path / "out")


@pytest.mark.parametrize(
    "files",
    [
        ["train/cat/a.png", "valid/cat/b.png", "test/cat/c.png"],
        ["Training/a.png", "Testing/b.png"],
        ["seg_train/cat/a.png", "seg_test/cat/b.png", "seg_pred/c.png"],
        ["train/cat/a.png"],
    ],
)
def test_splits_are_not_taken_for_classes(tmp_path, files):
    save(tmp_path, *files)
    training = files[0].partition("/")[0]
    with pytest.raises(InputError, match=f"splits: .*{training}"):
        open_images(tmp_path)
    assert training_split(tmp_path) == tmp_path / training
    assert len(open_images(tmp_path, use_labels=False)) == len(files)
    (tmp_path / "t.csv").write_text("".join(f"{file},7\n" for file in files))
    assert open_images(tmp_path, tmp_path / "t.csv").classes() == [Label(index=7)]


@pytest.mark.parametrize(
    "classes", [["train", "tank"], ["train"], ["valid", "invalid"], ["bullet train", "test tube"]]
)
def test_classes_are_not_taken_for_splits(tmp_path, classes):
    save(tmp_path, *(f"{name}/a.png" for name in classes))
    assert set(open_images(tmp_path).classes()) == set(map(Label, classes))
    assert training_split(tmp_path) == tmp_path


def write_metadata(folder, kind, columns):
    table, path = pa.table(columns), folder / f"metadata.{kind}"
    if kind == "parquet":
        pq.write_table(table, path)
    elif kind == "csv":
        table.to_pandas().to_csv(path, index=False)
    else:
        path.write_text("".join(f"{json.dumps(row)}\n" for row in table.to_pylist()))


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("labels", [["dog", "cat", "a, b"], [2, 0, 1]])
def test_metadata_gives_the_labels_that_hugging_face_reads(tmp_path, kind, labels):
    save(root := tmp_path / "set", "one/a.png", "one/deep/b 1.png", "two/a.png")
    names = ["./a.png", "deep/b 1.png"]
    write_metadata(root / "one", kind, {"file_name": names, "label": labels[:2], "n": [5, 6]})
    write_metadata(root / "two", kind, {"file_name": ["a.png"], "label": labels[2:], "n": [7]})
    theirs = datasets.load_dataset(
        "imagefolder", data_dir=str(root), cache_dir=str(tmp_path / "cache"), split="train"
    )
    expected = {row["image"].tobytes(): str(row["label"]) for row in theirs}
    for source in (root, theirs):
        assert {p.raster.tobytes(): str(p.label) for p in pictures(source)} == expected
    assert covers(open_images(theirs), root / "two/a.png")


def test_images_and_rows_that_metadata_leaves_unmatched_are_skipped(tmp_path):
    save(tmp_path, "a 1.png", "b.png")
    (tmp_path / "metadata.csv").write_text(
        "\ufefffile_name;Label\r\nA\xa01.png;cat\r\nc.png;dog\r\n"
    )
    labels, skipped = outcome(tmp_path)
    assert labels == {"a 1.png": Label("cat")}
    assert "no row" in skipped["b.png"]
    assert "no such image" in skipped["c.png"]


def test_metadata_without_labels_leaves_the_folders_as_classes(tmp_path):
    save(tmp_path, "cat/a.png", "dog/a.png")
    write_metadata(tmp_path, "jsonl", {"file_name": ["cat/a.png"], "text": ["A cat."]})
    assert open_images(tmp_path).classes() == [Label("cat"), Label("dog")]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"file_name": ["../a.png"], "label": [0]}, "not a path inside"),
        ({"file_name": ["/a.png"], "label": [0]}, "not a path inside"),
        ({"image": ["a.png"], "label": [0]}, "no column named 'file_name'"),
        ({"file_name": ["a.png"], "labels": [[0.3, 0.7]]}, "soft labels"),
        ({"file_name": ["a.png", "a.png"], "label": [0, 1]}, "second, different label"),
        ({"file_name": [*"ab"], "cat": [0, 1], "dog": [1, 1]}, "columns of 0 and 1"),
        ({"file_name": [*"abcd"], "tags": [["x"], [], ["x", "y"], ["y"]]}, "If 'tags' holds"),
        ({"file_name": [*"abcd"], "breed": [*"xxyy"]}, "If 'breed' holds the labels"),
    ],
)
def test_doubtful_metadata_names_its_fault(tmp_path, columns, message):
    save(tmp_path, "a.png")
    write_metadata(tmp_path, "jsonl", columns)
    with pytest.raises(InputError, match=message):
        open_images(tmp_path)
    assert len(open_images(tmp_path, use_labels=False)) == 1


@pytest.mark.parametrize(
    "splits", [("trainset", "testset"), ("train", "holdout"), ("train_images", "test_data")]
)
def test_splits_under_other_names_are_named_too(tmp_path, splits):
    save(tmp_path, *(f"{split}/{kind}/a.png" for split in splits for kind in "xy"))
    with pytest.raises(InputError, match="divided into splits"):
        open_images(tmp_path)
    assert training_split(tmp_path).name == splits[0]


def test_classes_that_sound_like_splits_and_empty_ones(tmp_path):
    save(tmp_path, "dev/a.png", "test/a.png", "prod/a.png", "dev/@eaDir/a.png/thumbnail.png")
    (tmp_path / "unmounted").mkdir()
    with pytest.warns(zqba.SetupWarning, match="empty: unmounted"):
        labels, skipped = outcome(tmp_path)
    assert (sorted(map(str, labels.values())), skipped) == (["dev", "prod", "test"], {})


@pytest.mark.parametrize(("heading", "expected"), [("category", ["x", "y"]), ("label", ["7", "8"])])
def test_metadata_outranks_folders_only_with_a_plain_label_column(tmp_path, heading, expected):
    save(tmp_path, "x/a.png", "y/b.png")
    (tmp_path / "metadata.csv").write_text(f"file_name,{heading}\na.png,7\nb.png,8")
    assert list(map(str, outcome(tmp_path)[0].values())) == expected
