import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

import zqba
from zqba.app.api import demo
from zqba.attacks import ATTACKS
from zqba.core import defaults

EVALUATE = "evaluate images --target models.py:target --bank bank.safetensors -o run"


def test_the_table_marks_what_a_reader_must_know(project, run_command):
    result = run_command(f"{EVALUATE} --target models.py:surrogate --attack zqba-released")
    for words in ("clean accuracy", "Ignores the budget", "White-box", "noise", "checkerboard"):
        assert words in result.stdout
        assert words in (project / "run/report.html").read_text()
    assert "Evaluating" in result.stderr
    assert "Evaluating" not in result.stdout


def test_without_an_output_each_run_gets_a_folder_of_its_own(project, run_command):
    for number, model in enumerate(("target", "surrogate"), start=1):
        output = run_command(f"evaluate images --target models.py:{model} --attack noise").stdout
        assert f"zqba-run-{number}" in output
    assert "models.py:target" in (project / "zqba-run-1/report.html").read_text()


def test_without_labels_the_output_says_agreement(project, run_command):
    output = run_command(f"{EVALUATE} --attack zqba --no-labels --no-controls").stdout.lower()
    assert "agreement" in output
    assert "accuracy" not in output
    assert "noise" not in output


def test_a_run_that_only_matches_the_controls_says_so(project, run_command):
    assert "No attack beat" in run_command(f"{EVALUATE} --attack zqba --weight 0").stdout
    assert "No attack beat" not in run_command(f"{EVALUATE} --surrogate models.py:target").stdout


def test_perturb_says_when_the_budget_is_ignored(project, run_command):
    command = "perturb images --bank bank.safetensors --attack zqba-released -o out"
    assert "ignores the budget" in run_command(command).stdout


@pytest.mark.parametrize(
    "command",
    [
        f"{EVALUATE} --attack zqba",
        "perturb images --attack noise -o out",
        "bank images --surrogate models.py:surrogate -o new.safetensors",
    ],
)
def test_a_skipped_file_is_named_and_sets_the_status(project, run_command, command):
    (project / "images/0/\x1b[2Jbad.png").write_bytes(b"not an image")
    assert r"Skipped 0/\x1b[2Jbad.png" in run_command(command, status=3).stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("perturb images --attack zqba -o out", "needs --bank"),
        ("perturb images --attack refined --steps 0 -o out", "at least 1"),
        ("perturb images --attack fgsm -o out", "Choose from"),
        ("perturb absent --attack noise -o out", "does not exist"),
        ("bank images --surrogate models.py:surrogate --maps lime -o b", "Choose from"),
        (f"{EVALUATE} --min-ssim 95", "between 0 and 1"),
        (f"{EVALUATE} --weight -1", "0 or more"),
        (f"{EVALUATE} --limit 0", "at least 1"),
        (f"{EVALUATE} --batch-size 0", "at least 1"),
        (f"{EVALUATE} --device abacus", "--device cpu"),
    ],
)
def test_bad_input_is_a_sentence_and_status_two(project, run_command, command, message):
    error = run_command(command, status=2).stderr
    assert message in error
    assert "Traceback" not in error
    assert not {"run", "out"} & {path.name for path in project.iterdir()}


def test_a_fault_of_ours_is_status_four(project, run_command, monkeypatch):
    monkeypatch.setattr("zqba.budget.Budget.fit", lambda *_: 1 / 0)
    assert "Traceback" in run_command(EVALUATE, status=4).stderr


def test_a_second_process_writes_the_same_bytes(project, run_command):
    commands = [
        "bank images --surrogate models.py:surrogate -o {}/bank.safetensors",
        "evaluate images --target models.py:target --bank first/bank.safetensors "
        "--steps 1 --limit 6 -o {}/run",
    ]
    environment = os.environ | {"PYTHONPATH": f"{ROOT / 'src'}{os.pathsep}{ROOT / 'tests'}"}
    for command in commands:
        run_command(command.format("first"))
        arguments = [sys.executable, "-m", "zqba", *command.format("second").split()]
        ended = subprocess.run(arguments, check=True, env=environment, capture_output=True)
        assert b"leaked" not in ended.stderr
    written = [path for path in Path("first").rglob("*") if path.is_file()]
    assert len(written) == 6
    for path in written:
        assert path.read_bytes() == Path("second", *path.parts[1:]).read_bytes(), path


def test_list_names_every_attack_without_importing_torch():
    script = "import sys; from zqba.app.cli import app; app(['list'], standalone_mode=False); "
    script += "print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert set(ATTACKS) <= set(words)
    assert "torch" not in words


def test_the_demo_is_a_labelled_run_that_its_command_repeats(tmp_path, monkeypatch, run_command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "CROPS", 1)
    monkeypatch.setattr(defaults, "AUTO_PASSES", 4)  # Strength is not what is tested here.
    assert "MobileNetV2: worst-case accuracy" in run_command("demo").stdout
    run, page = zqba.load_run("zqba-demo"), Path("zqba-demo/report.html").read_text()
    assert (run.worst_case[0].attacks[0], run.worst_case[0].clean_accuracy) == ("refined", 1)
    listed = json.loads(Path("zqba-demo/summary.json").read_text())["files"]
    assert {"images/cat/0.png", "model.py", "credits.txt"} <= set(listed)  # So it can be replaced.

    (command,) = re.findall('id="command">zqba (.*)</pre>', page)
    assert command.startswith("evaluate zqba-demo/images --target zqba-demo/model.py:build")
    run_command(f"{command} --attack learned")
    again = zqba.load_run("zqba-run-1")
    assert again.rows_of(again.results[0]) == run.rows_of(run.results[1])
