"""An output takes the place of an earlier one whole, and nothing is lost or given away."""

import contextlib
import json
import threading
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from safetensors.torch import load_file
from support import contents, read_pngs, run_of

import zqba
from zqba.core.storage import atomic as replacing
from zqba.core.storage.privacy import shareable
from zqba.training import trainer


def visible(folder):
    return {
        path: content
        for path, content in contents(folder).items()
        if not any(part.startswith(".") for part in path.parts)
    }


@pytest.fixture(params=["at once", "one by one"])
def exchange(request, monkeypatch):
    """The second is how it goes on a mount point, in the working directory and off Linux."""
    if request.param == "one by one":
        monkeypatch.setattr(replacing, "_exchange_at_once", lambda *_: None)
    return request.param


def test_another_job_keeps_the_run_that_it_replaces(project, run_command, exchange):
    command = "evaluate images --attack learned -o run --target models.py:"
    run_command(f"{command}target")
    first = contents("run")
    assert "replaced" not in run_command(f"{command}target").stderr
    assert (contents("run"), list(project.glob("*replaced*"))) == (first, [])
    (project / "run/.gitignore").write_text("*")
    said = run_command(f"{command}surrogate").stderr
    assert "a run of models.py:target on images, which is now in run.replaced-1" in said
    assert contents("run.replaced-1") == first
    assert zqba.load_run("run").results[0].target == "models.py:surrogate"
    assert (project / "run/.gitignore").exists()
    run_command(f"{command}target")
    assert zqba.load_run("run.replaced-2").results[0].target == "models.py:surrogate"


def test_another_bank_keeps_the_one_that_it_replaces(project):
    first = (project / "bank.safetensors").read_bytes()
    for _ in range(2):
        zqba.bank("images", "models.py:target", output="bank.safetensors")
    assert [path.read_bytes() for path in project.glob("bank.replaced-*.safetensors")] == [first]


def test_a_link_and_the_permissions_of_a_bank_stay(project):
    Path("bank.safetensors").chmod(0o600)
    Path("latest").symlink_to("bank.safetensors")
    made = zqba.bank("images", "models.py:target", output="latest")
    assert zqba.load_bank("bank.safetensors").digest == made.digest
    assert Path("latest").is_symlink()
    assert Path("latest").stat().st_mode & 0o777 == 0o600


def test_the_working_directory_can_be_the_output(project, monkeypatch):
    zqba.perturb("images", attack="noise", output="out")
    monkeypatch.chdir("out")
    zqba.perturb("../images", attack="noise", output=".", limit=1)
    assert list(read_pngs(".")) == ["0/000.png"]


class Killed(BaseException):
    pass


@pytest.mark.parametrize("fatal_move", range(1, 12))
def test_a_stop_leaves_the_old_set_or_the_new(project, monkeypatch, exchange, fatal_move):
    zqba.perturb("images", attack="noise", output="out", limit=6)
    zqba.perturb("images", attack="checkerboard", output="expected", limit=9)
    Path("out/.gitignore").write_text("*")
    Path("expected/.gitignore").write_text("*")
    old, new, moves, rename = visible("out"), visible("expected"), [], Path.rename

    def until_killed(*arguments):
        moves.append(None)
        if len(moves) == fatal_move:
            raise Killed
        return rename(*arguments)

    with monkeypatch.context() as patch, contextlib.suppress(Killed):
        patch.setattr(Path, "rename", until_killed)
        zqba.perturb("images", attack="checkerboard", output="out", limit=9)
    if visible("out") not in (old, new):
        assert exchange == "one by one"
        with pytest.raises(zqba.InputError, match=r"only a part|no images"):
            zqba.perturb("out")
    zqba.perturb("images", attack="checkerboard", output="out", limit=9)
    assert contents("out") == contents("expected")
    assert old in [visible(kept) for kept in project.glob("out.replaced-*")]


def test_the_longest_names_are_written(tmp_path, data):
    (tmp_path / "in").mkdir()
    for suffix in ("png", "jpg", "bmp"):
        PIL.Image.fromarray(data[0][0]).save(tmp_path / "in" / f"{'é' * 125}x.{suffix}")
    for attack in ("noise", "checkerboard"):
        done = zqba.perturb(tmp_path / "in", attack=attack, output=tmp_path / ("o" * 255))
    assert len({image.path for image in done.images if image.path.exists()}) == 3


def test_a_hidden_input_gets_a_visible_copy(tmp_path, data):
    files = [tmp_path / ".a.png", tmp_path / "b.png"]
    for file in files:
        PIL.Image.fromarray(data[0][0]).save(file)
    zqba.perturb(files, output=tmp_path / "out")
    assert list(read_pngs(tmp_path / "out")) == ["_.a.png", "b.png"]


def test_a_folder_with_the_name_of_the_manifest_costs_nothing(project):
    zqba.perturb("images", attack="noise", output="out")
    before = visible("out")
    Path("images/2").rename("images/Manifest.json")
    with pytest.raises(zqba.InputError, match="Rename the folder"):
        zqba.perturb("images", attack="noise", output="out")
    assert visible("out") == before


@pytest.mark.parametrize("linked", ["1", "1/001.png"])
def test_inputs_that_link_into_the_output_are_refused(project, linked):
    zqba.perturb("images", attack="noise", output="out")
    before, link = contents("out"), Path("chosen", linked)
    link.parent.mkdir(parents=True)
    link.symlink_to(project / "out" / linked)
    with pytest.raises(zqba.InputError, match="overlap"):
        zqba.perturb("chosen", attack="noise", output="out")
    assert contents("out") == before


@pytest.mark.parametrize(
    "command",
    [
        "report run -o models.py",
        "report run -o absent/../models.py",
        "report run run -o images/absent/../../models.py",
        "bank images --surrogate models.py:target -o absent/../target.safetensors",
        "train images --network resnet9 -o absent/../target.safetensors",
        "perturb images -o absent/../images",
        "evaluate images --target models.py:target --attack noise -o absent/../images",
    ],
)
def test_no_spelling_of_a_path_reaches_another_file(project, run_command, command):
    run_command("evaluate images --target models.py:target --attack noise -o run")
    before = visible(project)
    assert "Give -o" in run_command(command, status=2).stderr
    assert visible(project) == before


def test_a_second_training_on_one_output_is_refused(project, monkeypatch):
    refusals = []

    def second():
        try:
            zqba.train("images", "resnet9", output="model.safetensors", epochs=1, seed=1)
        except zqba.InputError as error:
            refusals.append(str(error))

    def meanwhile(*arguments):
        monkeypatch.setattr(trainer, "optimise", run)
        (thread := threading.Thread(target=second)).start()
        thread.join()
        run(*arguments)

    run = trainer.optimise
    monkeypatch.setattr(trainer, "optimise", meanwhile)
    zqba.train("images", "resnet9", output="model.safetensors", epochs=1)
    assert refusals == ["Another zqba is writing this output. Wait, or give -o another."]
    assert not list(project.glob(".zqba*"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/ann/my models/a.onnx", ".../a.onnx"),
        (
            "/srv/a.py:build,classes=/srv/names.txt,size=3",
            ".../a.py:build,classes=.../names.txt,size=3",
        ),
        ("resnet18:/srv/a,b/w.pth", "resnet18:.../w.pth"),
        (r"C:\Users\ann\a.onnx", ".../a.onnx"),
        ("https://ann:p@ss/w@host:80/v2/models/a?key=1", "https://host:80/v2/models/a"),
        (
            "http://h/v2/models/a,token=abc1,classes=/srv/n.txt",
            "http://h/v2/models/a,classes=.../n.txt",
        ),
        ("http://h/v2/models/a,token=MY_TOKEN", "http://h/v2/models/a,token=MY_TOKEN"),
        ("hf:google/vit,mean=0.5,0.5,0.5", "hf:google/vit,mean=0.5,0.5,0.5"),
        ("models/a.onnx", "models/a.onnx"),
        ("m.py:f,classes= /srv/n.txt", "m.py:f,classes=.../n.txt"),
        ("//srv/share/m.onnx", ".../m.onnx"),
        ("/a/exp,lr=0.1/secret/m.onnx", ".../m.onnx"),
        ("http://h/v2/models/a,name=m@v2", "http://h/v2/models/a,name=m@v2"),
    ],
)
def test_names_lose_their_secrets_and_nothing_else(text, expected):
    assert shareable(text) == expected


@pytest.mark.parametrize("directory", [".", "elsewhere"])
def test_no_output_shows_a_path_or_a_password(project, run_command, monkeypatch, directory):
    source = Path("models.py").read_text().replace("load_file('", f"load_file('{project}/")
    Path("models.py").write_text(source)
    Path("names.txt").write_text("0\n1\n2")
    Path("images/0/bad.png").symlink_to(project / "absent.png")
    Path("elsewhere").mkdir()
    monkeypatch.chdir(directory)
    images, out = project / "images", project / "out"
    model = f"{project}/models.py:target,classes={project}/names.txt"
    unused = "--surrogate https://ann:hunter2@127.0.0.1/v2/models/a"
    run_command(f"bank {images} --surrogate {model} -o {out}/bank", 3)
    given = f"{images} --attack zqba --bank {out}/bank"
    run_command(f"evaluate {given} --target {model} {unused} -o {out}/run", 3)
    run_command(f"perturb {given} -o {out}/images", 3)
    run_command(f"report {out}/run {out}/run -o {out}/both.html")
    everything = b"".join(filter(None, contents(out).values()))
    everything += json.dumps(zqba.load_run(out / "run").rows.to_pylist()).encode()
    assert project.name.encode() not in everything
    assert b"hunter2" not in everything


def test_pages_from_an_older_run_show_no_path(tmp_path):
    run = run_of([0], first=([0], {"target": "/home/ann/a&b.onnx"}))
    attack = {"name": "first", "min_ssim": 0.95, "max_linf": 16}
    targets = [{"name": "/home/ann/a&b.onnx"}]
    run.settings.update(images="/home/ann/set", attacks=[attack], targets=targets)
    for runs in ([run], [run, run]):
        zqba.report(*runs, output=tmp_path / "page.html")
        page = (tmp_path / "page.html").read_text()
        assert (".../a&amp;b.onnx" in page, "/home/ann" in page) == (True, False)


def test_a_bank_holds_its_images_only_if_asked(project, run_command):
    command = "bank images --surrogate models.py:surrogate -o"
    run_command(f"{command} plain")
    assert load_file("plain").keys() == {"maps"}
    select = "perturb images --select most-similar-rmse -o out --bank"
    assert "--thumbnails" in run_command(f"{select} plain", status=2).stderr
    run_command(f"{command} full --thumbnails")
    run_command(f"{select} full")
    zqba.save_bank(zqba.load_bank("full"), "stripped")
    assert Path("stripped").read_bytes() == Path("plain").read_bytes()


def test_numpy_numbers_serve_as_settings(project):
    one, two = np.int64(1), np.int32(2)
    shared = {"seed": one, "limit": np.int64(30), "batch_size": np.uint8(8)}
    budget = {"min_ssim": np.float32(0.75), "max_linf": np.uint8(8), "steps": two, **shared}
    model = "models.py:surrogate"
    zqba.bank("images", model, maps="learned", output="learned", **budget)
    zqba.train("images", "resnet9", output="net", epochs=one, size=np.int64(32), **shared)
    zqba.perturb("images", surrogate=model, output="out", **budget)
    attacks = {"attack": ["refined", "square"], "queries": two, "surrogate": model}
    zqba.evaluate("images", model, output="numpy", **attacks | budget)
    plain = {name: getattr(v, "item", lambda v=v: v)() for name, v in (attacks | budget).items()}
    zqba.evaluate("images", model, output="plain", **plain)
    assert contents("numpy") == contents("plain")
