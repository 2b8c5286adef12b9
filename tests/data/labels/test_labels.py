import csv

import numpy as np
import PIL.Image
import pytest
import torch
from support import write_parquet

import zqba
from zqba import InputError
from zqba.core.images import Label
from zqba.data import open_images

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
        ("", "is empty"),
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


@pytest.mark.parametrize("names", [("×", "÷", "+"), ("0°", "90°", "180°"), ("½", "1 l", "ü")])  # noqa: RUF001
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
def test_few_characters_beyond_ascii_are_not_garbled(labels_from, names, encoding):
    table = "".join(f"{file},{name}\n" for file, name in zip("abc", names, strict=True))
    found = labels_from(table, ["a.png", "b.png", "c.png"], encoding)
    assert found == list(map(Label, names))


@pytest.mark.parametrize(
    "table",
    [
        "a.png 2\nmy, b 1.png 0\nsub/c.png 1\n",
        'file label\r\na.png   2\r\n"my, b 1.png" 0\r\n\r\nsub/c.png 1 \r\n',
        "a 2\nmy, b 1 0\nc 1",
        "2 a.png\n0 my, b 1.png\n1 sub/c.png\n",
    ],
)
def test_a_list_may_be_separated_by_spaces(labels_from, table):
    assert labels_from(table, ["a.png", "my, b 1.png", "sub/c.png"]) == EXPECTED


def test_names_and_labels_in_such_a_list_may_both_have_spaces(labels_from):
    found = labels_from("a 1.png sea lion\na 2.png tench, Tinca tinca\n", ["a 1.png", "a 2.png"])
    assert found == [Label("sea lion"), Label("tench, Tinca tinca")]


def test_imagenets_boxes_give_their_class(labels_from):
    table = "ImageId,PredictionString\nv_2,n01440764 8 1 49 27 \nv_1,n02099601 1 2 3 4 {} 5 6 7 8\n"
    names = "v_1.JPEG", "v_2.JPEG"
    assert labels_from(table.format("n02099601"), names) == [Label("n02099601"), Label("n01440764")]
    both = labels_from(table.format("n01440764"), names)
    assert list(map(str, both)) == ["n01440764|n02099601", "n01440764"]


@pytest.mark.parametrize(
    "table",
    [
        "filename, W, X, Y\nc.png, 0, 1, 0\na.png, 0, 0, 1\ncafé.JPG, 1, 0, 0\n",
        "Letters;;;\nimage;W;X;Y\nother;1;0;0\na;0,0;0,0;1,0\ncafé;1,0;0,0;0,0\nc;0,0;1,0;0,0\n",
        ",file,W,X,Y,note\n0,a,False,False,True,\n1,café,True,False,False,\n2,c,False,True,False,\n",
        "file,W,X,Y\nname,-,-,n\na,0,0,1.0E+00\ncafé,1,0,0\nc,0,1,0\n",
        "file,W,X,Y\na,,,1\ncafé,1,,\nc,,1,\n",
    ],
)
def test_a_one_hot_table_names_and_numbers_its_classes(labels_from, tmp_path, table):
    assert labels_from(table) == [Label("Y", 2), Label("W", 0), Label("X", 1)]
    assert open_images(tmp_path / "photos", tmp_path / "t.csv").positional_classes == 3


@pytest.mark.parametrize(
    "table",
    [
        "a,0,0,1\ncafé,1,0,0\nc,0,1,0\n",
        "file,2,0,1\na,1,0,0\ncafé,0,1,0\nc,0,0,1\n",
        "a,[2]\ncafé,[0]\nc,[1]\n",
        "a,2.000000e+00\ncafé,0.000000e+00\nc,1.000000e+00\n",
        "a,2.000\ncafé,0.000\nc,1.000\n",
    ],
)
def test_other_spellings_of_class_numbers_are_read(labels_from, table):
    assert labels_from(table) == EXPECTED


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("file,kind,male,female\na,x,1,0\ncafé,x,0,1\nc,z,0,1\n", "Head one 'label'"),
        ("file,x,z\na,1,1\ncafé,-1,0\nc,0,1\n", "Line 3 .* '-1' in column 2"),
        ("file,x,z\na,1,1\ncafé,,0\nc,0,1\n", "Line 3 .* '' in column 2"),
        ('a,"[0, 1]"\ncafé,\nc,[1]\n', "Line 2 .*no label"),
        ("a,1 0 0\ncafé,0 1\nc,1 1 0\n", "line 1 .*of one length"),
        ("a,cat|dog\ncafé,#REF!\nc,dog\n", "Line 2 .*no label"),
        ("file,label\na,cat,dog\ncafé,cat\nc,dog\n", "Line 2 .*multi-label"),
        ("a,2\ncafé,0.25\nc,1\n", "line 2 .*regression"),
        ("a;2,5\ncafé;0,25\nc;1\n", "regression"),
        ("a;1.000\ncafé;0\nc;1\n", "thousands"),
    ],
)
def test_a_table_of_another_task_is_refused(labels_from, table, message):
    with pytest.raises(InputError, match=message):
        labels_from(table)


@pytest.mark.parametrize(
    "table",
    [
        "file,cat,dog,fox\na,1,1,0\ncafé,0,0,0\nc,0,1,0\n",
        "file;cat;dog;fox\r\na;TRUE;TRUE;FALSE\r\ncafé;FALSE;FALSE;FALSE\r\nc;FALSE;TRUE;FALSE",
        "file,cat,dog,fox\na,1,1,\ncafé,,,\nc,,1,\n",
        "a,cat|dog\ncafé,\nc,dog\n",
        "Image Index,Finding Labels,Age\na,dog | cat,4\ncafé,,5\nc,dog,7\n",
        "file,tags\na,cat; dog;\ncafé,\nc,dog\n",
        "a,\"['cat', 'dog']\"\ncafé,[]\nc,['dog']\n",
        'a,"[""dog"",""cat""]"\ncafé,[]\nc,"[""dog""]"\n',
        'a,"cat, dog"\ncafé,\nc,dog\n',
    ],
)
def test_several_labels_mean_the_same_however_they_were_saved(labels_from, table):
    assert list(map(str, labels_from(table))) == ["cat|dog", "(none)", "dog"]


@pytest.mark.parametrize("cells", ["3 1,,0", '"[1, 3]",[],[0]', "0 1 0 1,0 0 0 0,1 0 0 0"])
def test_several_class_numbers_are_read_as_a_list_or_as_marks(labels_from, cells):
    rows = zip(["a", "café", "c"], next(csv.reader([cells])), strict=True)
    found = labels_from("".join(f"{name};{cell}\n" for name, cell in rows))
    assert list(map(str, found)) == ["1|3", "(none)", "0"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["sea", "lion", "snake", "sea lion", "sea snake", "fire truck"], None),
        (["cat", "cat; kitten", "dog"], None),
        (["a", "b", "c", "a b", "c b", "No Finding"], ["a", "b", "c", "a|b", "b|c", "No Finding"]),
        (["0", "1,2", "0,1,2"], ["0", "1|2", "0|1|2"]),
    ],
)
def test_a_separator_divides_cells_only_where_the_column_shows_it(labels_from, cells, expected):
    names = [f"file{number}.png" for number in range(len(cells))]
    table = "".join(f"{name}\t{cell}\n" for name, cell in zip(names, cells, strict=True))
    assert list(map(str, labels_from(table, names))) == (expected or cells)


def test_class_names_that_only_look_like_lists_or_fractions_are_names(labels_from):
    for names in (["maillot", "maillot, tank suit", "1.5"], ["orange", "juice", "orange juice"]):
        table = "".join(f"{f};{n}\n" for f, n in zip(["a", "café", "c"], names, strict=True))
        assert labels_from(table) == list(map(Label, names))


@pytest.fixture(params=["memory", "dataset", "npz", "parquet"])
def stored_labels(request, tmp_path):
    """Reads labels back from each kind of source that stores them as values."""

    def read(labels):
        if request.param == "memory":
            found = open_images(RASTERS, labels)
        elif request.param == "dataset":
            found = open_images(list(zip(RASTERS, map(torch.tensor, labels), strict=True)))
        elif request.param == "npz":
            np.savez(tmp_path / "set.npz", x=RASTERS, y=labels)
            found = open_images(tmp_path / "set.npz")
        else:
            write_parquet(tmp_path / "set.parquet", RASTERS, labels)
            found = open_images(tmp_path / "set.parquet")
        return [entry.label for entry in found.entries]

    return read


@pytest.mark.parametrize(
    "labels", [[[2], [0], [1]], [2.0, 0.0, 1.0], [[0, 0, 1], [1, 0, 0], [0, 1, 0]]]
)
def test_one_class_for_each_image_is_read_in_any_shape(stored_labels, labels):
    assert stored_labels(labels) == EXPECTED


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([[0, 1, 1], [1, 0, -1], [0, 1, 0]], "1.* holds -1.*only 0 and 1"),
        ([1.0, 0.5, 2.0], "regression"),
        ([[0.5, 0.5], [1.0, 0.0], [0.0, 1.0]], "soft labels"),
        ([1.0, float("nan"), 2.0], "NaN"),
    ],
)
def test_labels_of_another_task_are_refused_with_the_reason(stored_labels, labels, message):
    with pytest.raises(InputError, match=message):
        stored_labels(labels)


def test_several_labels_for_each_image_are_read_as_marks_or_as_numbers(stored_labels):
    marked = stored_labels([[0, 1, 1], [0, 0, 0], [0, 1, 0]])
    assert [(str(label), label.width) for label in marked] == [("1|2", 3), ("(none)", 3), ("1", 3)]
    assert list(map(str, stored_labels([[0, 1], [4, 3], [2, 5]]))) == ["0|1", "3|4", "2|5"]


def test_numpy_integers_serve_as_labels_and_settings():
    labels = [np.int64(2), np.uint8(0), np.bool_(True)]
    found = open_images(RASTERS, labels, limit=np.int64(3), bits=np.uint8(12))
    assert [entry.label for entry in found.entries] == EXPECTED
    assert {type(entry.label.index) for entry in found.entries} | {type(found.bits)} == {int}
    with pytest.raises(InputError, match="whole number"):
        open_images(RASTERS, limit=1.5)


@pytest.mark.parametrize(("chosen", "other"), [("class", "fine_label"), ("y", "label_id")])
def test_a_usual_heading_outranks_one_that_only_parquet_files_use(tmp_path, chosen, other):
    for number, raster in enumerate(RASTERS):
        PIL.Image.fromarray(raster).save(tmp_path / f"{number}.png")
    (tmp_path / "t.csv").write_text(f"file,{other},{chosen}\n0.png,7,2\n1.png,8,0\n2.png,9,1\n")
    images = open_images(tmp_path, tmp_path / "t.csv")
    assert [entry.label for entry in images.entries] == EXPECTED
