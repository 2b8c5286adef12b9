"""Each command is really killed, in a forked copy of a process that has imported torch."""

import multiprocessing
import os
import signal
from pathlib import Path

import filelock
import numpy as np
import PIL.Image
import pytest
from support import contents

import zqba
from zqba import journal
from zqba.cli import app

ATTACKS = "--surrogate models.py:surrogate --steps 2 --batch-size 8"
COMMANDS = {
    "bank": "bank images --surrogate models.py:surrogate --batch-size 8 -o {}/bank",
    "learning": "bank images --surrogate models.py:surrogate --maps learned --steps 25 -o {}/bank",
    "perturb": f"perturb images {ATTACKS} -o {{}}",
    "evaluate": f"evaluate images {ATTACKS} --target models.py:target --target models.py:surrogate "
    "--attack refined --attack square --queries 3 --no-controls -o {}",
}
# Each start loads and checks its models again, fits its surrogates and times a few images.
SET_UP_PASSES = {"bank": 2, "perturb": 14, "evaluate": 38}


def run_until(folder, command, victim, fatal_call):
    """In a child: runs the command, and dies at that call of `victim`. Counts the model passes."""
    import torch

    from zqba.datasets import streaming
    from zqba.models.runner import Runner

    os.chdir(folder)
    torch.set_num_threads(1)
    streaming.CHUNK_IMAGES = 20
    owner, name = {"pass": (Runner, "logits"), "move": (Path, "replace")}[victim]
    original, calls = getattr(owner, name), []

    def counted(*arguments, **options):
        calls.append(None)
        if len(calls) == fatal_call:
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*arguments, **options)

    setattr(owner, name, counted)
    app(command.split(), standalone_mode=False)
    with open("calls", "w") as file:  # noqa: PTH123
        file.write(str(len(calls)))


@pytest.fixture
def in_child(project):
    if "forkserver" not in multiprocessing.get_all_start_methods():
        pytest.skip("there is no fork on this system")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["zqba.verbs.demo", "torch._dynamo", "timm", "torchmetrics"])

    def run(command, victim="pass", fatal_call=0):
        child = context.Process(target=run_until, args=(project, command, victim, fatal_call))
        child.start()
        child.join()
        assert child.exitcode == (-signal.SIGKILL if fatal_call else 0)
        return None if fatal_call else int((project / "calls").read_text())

    return run


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_killed_commands_go_on_to_the_same_bytes(in_child, command):
    passes = in_child(command.format("unbroken"))
    for killed_at in (passes // 2, passes):
        in_child(command.format(f"killed-{killed_at}"), fatal_call=killed_at)
        remaining = in_child(command.format(f"killed-{killed_at}"))
        assert contents(f"killed-{killed_at}") == contents("unbroken")
    assert remaining <= SET_UP_PASSES[command.split()[0]] + 1 < passes

    for _ in range(2):  # Then again while its files are moved into place.
        in_child(command.format("often"), fatal_call=passes // 2 + 1)
    in_child(command.format("often"), "move", 1 if "bank " in command else 4)
    in_child(command.format("often"))
    assert contents("often") == contents("unbroken")


@pytest.fixture
def stopped(project, monkeypatch, fill_disk_at_third_chunk):
    """A call that fails once, with a full disk, in its last chunk."""
    monkeypatch.setattr("zqba.datasets.streaming.CHUNK_IMAGES", 16)

    def evaluate(output="run", **options):
        options = {"target": "models.py:target", "attack": "noise"} | options
        return zqba.evaluate("images", output=output, controls=False, **options)

    fill_disk_at_third_chunk()
    with pytest.raises(OSError, match="No space"):
        evaluate()
    return evaluate


def test_a_record_that_was_cut_short_is_redone(stopped, project):
    (steps,) = project.glob("run/.zqba-unfinished/*/steps")
    steps.write_bytes(steps.read_bytes()[:-100])
    stopped()
    stopped("unbroken")
    assert contents("run") == contents("unbroken")


@pytest.mark.parametrize("change", ["seed", "target", "images", "image after it"])
def test_a_change_is_named_and_nothing_is_mixed(stopped, project, data, change):
    options = {"seed": 1} if change == "seed" else {}
    if change == "target":
        (project / "surrogate.safetensors").replace("target.safetensors")
    elif change == "images":
        (project / "images/0/000.png").unlink()
    elif change == "image after it":
        PIL.Image.fromarray(data[0][1][::-1]).save("images/1/001.png")
    with pytest.warns(zqba.SetupWarning, match=change):
        stopped(**options)
    stopped("unbroken", **options)
    assert contents("run") == contents("unbroken")


def test_two_commands_do_not_write_one_output(stopped, project):
    lock = filelock.FileLock(project / "run/.zqba-unfinished/lock")
    with lock, pytest.raises(zqba.InputError, match="Another zqba"):
        stopped()


def test_a_finished_step_replaces_the_steps_inside_it(tmp_path):
    computed = []

    def inner(number):
        computed.append(number)
        if computed == [0, 1, 2]:
            raise KeyboardInterrupt
        return {"values": np.full(1000, number)}

    def outer():
        parts = [journal.kept("inner", lambda n=number: inner(n)) for number in range(4)]
        return {"sum": np.array([sum(part["values"].sum() for part in parts)])}

    with pytest.raises(KeyboardInterrupt), journal.resumable(tmp_path / "job", {}):
        journal.kept("outer", outer)
    with journal.resumable(tmp_path / "job", {}) as files:
        assert journal.kept("outer", outer)["sum"] == 6000
        assert files.with_name("steps").stat().st_size < 1000
    assert computed == [0, 1, 2, 2, 3]
