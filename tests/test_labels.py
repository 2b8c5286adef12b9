import datasets
import numpy as np
import PIL.Image
import pytest
from support import pictures

import zqba
from zqba import InputError
from zqba.datasets import open_images
from zqba.images import Label

RASTERS = np.random.default_rng(0).integers(256, size=(3, 12, 14, 3), dtype=np.uint8)
EXPECTED = [Label(index=2), Label(index=0), Label(index=1)]


@pytest.fixture
def labels_from(tmp_path):
    def read(table, names=("a.png", "café.JPG", "sub/c.png"), encoding="utf-8"):
        for name in names:
            (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
            PIL.Image.fromarray(RASTERS[0]).save(tmp_path / "photos" / name)
        (tmp_path / "t.csv").write_text(table, encoding=encoding, newline="")
        return [
            entry.label for entry in open_images(tmp_path / "photos", tmp_path / "t.csv").entries
        ]

    return read


@pytest.mark.parametrize(
    "table",
    [
        "file,label\na.png,2\ncafé.JPG,0\nsub/c.png,1\n",
        "sub/c.png,1\na.png,2\ncafé.JPG,0",
        "\ufeffTest set, May;;\r\n;;\r\nName;Class;\r\na;2;\r\n\r\ncafé;0;\r\nc;1;\r\n;;\r\n",
        "sep=;\nA.PNG;2,0\ncafe\u0301.jpg;0,0\nsub\\c.png;1,0\n",
        'label\tfile\tnote\n2\t"a.png"\tfine\n0\t café.JPG \t\n1\t./sub/c.png\tdark, blurred\n',
        ",path,label\n0,/data/photos/a.png,2\n1,photos/café.JPG,0\n2,../photos/sub/c.png,1\n",
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_table_means_the_same_however_it_was_saved(labels_from, table):
    assert labels_from(table) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_excels_encodings_are_read(labels_from, encoding):
    table = "a.png,crème\ncafé.JPG,0\nsub/c.png,1\n"
    assert labels_from(table, encoding=encoding) == [Label("crème"), *EXPECTED[1:]]


def test_numbered_files_are_told_from_numbered_labels(labels_from):
    names = "000.png", "001.png", "002.png"
    assert labels_from("label,id\n2,0\n0,1\n1,2\n", names) == EXPECTED
    assert labels_from("2,000.png\n0,001.png\n1,002.png\n", names) == EXPECTED
    with pytest.raises(InputError, match="Head one 'file'"):
        labels_from("2,0\n0,1\n1,2\n", names)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("a.png,2\ncafé.JPG,0\n", "no row for sub/c.png"),
        ("a.png,2\ncafé.JPG,\nc,1\n", "Line 2 .* no label"),
        ("a.png,2\ncafé.JPG,0\nc,1\na,0\n", "Line 4 .* second, different label"),
        ("a.png,2,7\ncafé.JPG,0,7\nc,1,7\n", "Head one 'label'"),
        ("x.png,2\n", "No column"),
        ("", "No column"),
    ],
)
def test_a_doubtful_table_names_its_fault(labels_from, table, message):
    with pytest.raises(InputError, match=message):
        labels_from(table)


def test_a_name_that_fits_two_files_is_not_guessed(labels_from):
    with pytest.raises(InputError, match=r"both a\.jpg and a\.png"):
        labels_from("a,1\nb,0\n", ["a.png", "a.jpg", "b.png"])


def test_a_name_cannot_lead_outside_the_folder(labels_from, tmp_path):
    PIL.Image.fromarray(RASTERS[0]).save(tmp_path / "a.png")
    with pytest.warns(zqba.SetupWarning, match="2 rows .* name no image"):
        found = labels_from(f"a.png,2\n../a.png,5\n{tmp_path}/a.png,6\n", ["a.png"])
    assert found == EXPECTED[:1]


def test_the_command_takes_labels_from_a_table(project, run_command):
    rows = [f"{path.stem};{path.parent.name}" for path in project.glob("images/*/*")]
    (project / "labels.csv").write_text("\n".join(rows))
    for number, folder in enumerate(sorted(project.glob("images/*"))):
        folder.rename(folder.with_name(f"batch {number}"))
    assert (
        "100%" in run_command("check images --labels labels.csv --target models.py:target").stdout
    )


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
    monkeypatch.setattr("zqba.datasets.npz.MAX_UNPACKED_BYTES", 1000)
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
    with pytest.warns(zqba.SetupWarning, match="unlabelled"):
        assert_is_the_sample(pictures(f"{tmp_path}/set.npz:x_test"), [None] * 3)
