"""`--fail-under` passes only on positive evidence."""

import shutil
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from support import run_of

import zqba
from zqba.core.errors import Skipped

EVALUATE = "evaluate images --target models.py:target -o run"
LEARNED = f"{EVALUATE} --attack learned"


def test_the_gate_counts_only_what_kept_the_budget(project, run_command):
    released = "--attack zqba-released --bank bank.safetensors --weight 9"
    run_command(f"{LEARNED} {released} --min-ssim 0.998 --fail-under 0.9")
    assert zqba.load_run("run").results[1].accuracy < 0.9


def test_a_stored_run_gets_the_status_that_evaluate_gave(project, run_command):
    (project / "images/0/bad.png").write_bytes(b"")
    command = f"{LEARNED} --min-ssim 0.8 --fail-under"
    assert "Failed: models.py:target" in run_command(f"{command} 1", status=1).stderr
    accuracy = zqba.load_run("run").worst_case[0].accuracy
    run_command(f"{command} {accuracy}", status=3)
    shutil.rmtree("images")
    said = run_command(f"report run --fail-under {accuracy}", status=3).stderr
    assert "bad.png" in said
    assert "Passed" not in said
    run_command(f"report run --fail-under {accuracy + 0.001}", status=1)
    run_command("report run")
    assert "give 0.8" in run_command("report run --fail-under 80", status=2).stderr


def test_in_python_a_pass_may_not_depend_on_skipped_images():
    run = replace(run_of([0] * 9, first=([0] * 9, {})), skipped=[Skipped("a.png", "damaged")])
    assert run.below(0.9) == []
    with pytest.raises(zqba.InputError, match=r"1 skipped images, such as a\.png"):
        run.below(0.91)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--attack learned --no-labels", "needs labels"),
        ("--attack noise", "only controls"),
        ("--attack zqba-released --bank bank.safetensors", "only controls"),
        ("--attack learned --max-linf 0", "unchanged"),
        ("--attack learned --min-ssim 1", "unchanged"),
        ("--attack zqba --bank bank.safetensors --weight 0", "unchanged"),
    ],
)
def test_a_run_that_tested_nothing_neither_passes_nor_fails(project, run_command, options, reason):
    assert reason in run_command(f"{EVALUATE} {options} --fail-under 0", status=2).stderr
    assert reason in run_command("report run --fail-under 1", status=2).stderr
    with pytest.raises(zqba.InputError, match=reason):
        zqba.load_run("run").below(0)


def test_surrogates_that_do_not_fit_can_fail_a_gate_but_not_pass_it():
    run = run_of([0, 0], refined=([0, 1], {}))

    def with_fit(accuracy):
        fit = asdict(zqba.SurrogateFit("backbone", "head", accuracy, images=100, classes=2))
        return replace(run, settings={"attacks": [{"surrogates": [{"fit": fit}]}]})

    assert with_fit(0.95).below(0.5) == []
    assert with_fit(0.55).below(0.6) == run.worst_case
    with pytest.raises(zqba.InputError, match="too poorly"):
        with_fit(0.55).below(0.5)


FAULTY = """
import sys
from models import target

def _fails_late(fail):
    network, seen = target().eval(), []
    def scores(images):
        seen.extend(images)
        return fail() if len(seen) > 100 else network(images)
    return scores

def crashes():
    return _fails_late(lambda: [][0])

def exits():
    return _fails_late(lambda: sys.exit(0))
"""


@pytest.mark.parametrize(
    "failing",
    [
        "images --target faulty.py:crashes",
        "images --target faulty.py:exits",
        "images --target faulty.py:missing",
        "images --target models.py:target --bank mistyped",
        "images --target models.py:target --min-ssim 95",
        "images --target models.py:target --fail-under 90",
        "unmounted --target models.py:target",
    ],
)
def test_an_earlier_run_never_stands_in_for_one_that_failed(project, run_command, failing):
    Path("faulty.py").write_text(FAULTY)
    run_command(f"{LEARNED} --fail-under 0")
    earlier = zqba.load_run("run").results
    run_command(f"evaluate {failing} --attack learned -o run", status=2)
    for gate in ("--fail-under 0", "run --fail-if-worse 50"):
        assert "later `evaluate`" in run_command(f"report run {gate}", status=2).stderr
    assert "later `evaluate`" in run_command("report run").stderr
    assert zqba.load_run("run").results == earlier
    run_command(LEARNED)
    run_command("report run --fail-under 0")


def test_a_mistyped_bank_is_refused_before_any_model_or_image_is_opened(tmp_path):
    with pytest.raises(zqba.InputError, match="no bank at"):
        zqba.evaluate("no images", "no model", bank=tmp_path / "mistyped")
    with pytest.raises(zqba.InputError, match="no bank at"):
        zqba.perturb("no images", surrogate="no model", bank=tmp_path / "mistyped")


def test_a_run_is_outdated_even_if_its_folder_is_what_was_refused(project, run_command):
    run_command(LEARNED)
    Path("run/notes.txt").write_text("mine")
    assert "notes.txt" in run_command(LEARNED, status=2).stderr
    run_command("report run --fail-under 0", status=2)


def test_a_run_that_cannot_be_written_to_can_be_gated(project, run_command, monkeypatch):
    def read_only(*_):
        raise PermissionError("read-only")

    run_command(LEARNED)
    Path("run/report.html").write_text("")
    monkeypatch.setattr(Path, "write_bytes", read_only)
    assert "not rebuilt" in run_command("report run --fail-under 0").stderr


def test_a_limit_reaches_every_class_of_a_nearly_sorted_set(data):
    labels = [0] * 39 + [1] * 40 + [2] * 40 + [0]
    done = zqba.perturb([data[0][0]] * 120, labels=labels, attack="noise", limit=30)
    assert Counter(image.label.index for image in done.images) == {0: 10, 1: 10, 2: 10}


@pytest.mark.parametrize(("labels", "sign"), [("", "empty: 2"), ("--labels all.csv", "16 rows")])
def test_a_gate_does_not_pass_when_a_class_has_vanished(project, run_command, labels, sign):
    files = sorted(Path("images").glob("*/*"))
    Path("all.csv").write_text("".join(f"{file.name},{file.parent.name}\n" for file in files))
    for file in Path("images/2").iterdir():
        file.unlink()
    assert sign in run_command(f"{LEARNED} {labels}").stdout
    assert sign in run_command("report run --fail-under 0", status=2).stderr
