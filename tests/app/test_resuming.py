"""Each command is really killed, in a forked copy of a process that has imported torch."""

import copy
import multiprocessing
import os
import signal
from pathlib import Path

import filelock
import PIL.Image
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import contents, export_onnx

import zqba
from zqba.app.cli import app

ATTACKS = "--surrogate models.py:surrogate --steps 2 --batch-size 8"
COMMANDS = {
    "bank": "bank images --surrogate models.py:surrogate --batch-size 8 -o {}/bank",
    "learning": "bank images --surrogate models.py:surrogate --maps learned --steps 45 -o {}/bank",
    "perturb": f"perturb images {ATTACKS} -o {{}}",
    "evaluate": f"evaluate images {ATTACKS} --target models.py:target --target models.py:surrogate "
    "--attack refined --attack square --queries 3 --no-controls -o {}",
}


def run_until(folder, command, victim, fatal_call):
    """In a child: runs the command, and dies at that call of `victim`. Counts the model passes."""
    from zqba.data import streaming
    from zqba.models.runner import Runner

    os.chdir(folder)
    torch.set_num_threads(1)
    streaming.CHUNK_IMAGES = 8
    owner, name = {"pass": (Runner, "_forward"), "publication": (Path, "replace")}[victim]
    original, calls = getattr(owner, name), []

    def counted(*arguments, **options):
        if victim == "publication" and Path(arguments[1]).suffix == ".step":
            return original(*arguments)  # Saving an optimiser's state publishes nothing.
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
    # Each start loads and checks its models again, fits its surrogates and times a few images.
    in_child(command.format("finished"), "publication", 1)
    set_up = in_child(command.format("finished"))
    assert contents("finished") == contents("unbroken")
    for killed_at in (passes // 2, passes):
        in_child(command.format(f"killed-{killed_at}"), fatal_call=killed_at)
        remaining = in_child(command.format(f"killed-{killed_at}"))
        assert contents(f"killed-{killed_at}") == contents("unbroken")
    assert 0 < remaining - set_up <= (passes - set_up) / 4  # Only the last chunk is redone.

    for _ in range(2):  # Then again while its files are moved into place.
        in_child(command.format("often"), fatal_call=passes // 2 + 1)
    in_child(command.format("often"), "publication", 1)
    in_child(command.format("often"))
    assert contents("often") == contents("unbroken")


@pytest.fixture
def stopped(project, monkeypatch, fill_disk_at_third_chunk):
    """A call that fails once, with a full disk, in its last chunk."""
    monkeypatch.setattr("zqba.data.streaming.CHUNK_IMAGES", 16)

    def evaluate(output="run", **options):
        options = {"target": "models.py:target", "attack": "noise"} | options
        return zqba.evaluate("images", output=output, controls=False, **options)

    fill_disk_at_third_chunk()
    with pytest.raises(OSError, match="No space"):
        evaluate()
    return evaluate


def test_a_record_that_was_cut_short_is_redone(stopped, project):
    first, second = project.glob("run/.zqba-unfinished/*/*.step")
    first.write_bytes(first.read_bytes()[:-100])
    second.write_bytes(b"")
    stopped()
    stopped("unbroken")
    assert contents("run") == contents("unbroken")


@pytest.mark.parametrize("change", ["seed", "target", "images"])
def test_a_change_is_named_and_nothing_is_mixed(stopped, project, change):
    options = {"seed": 1} if change == "seed" else {}
    if change == "target":
        (project / "surrogate.safetensors").replace("target.safetensors")
    elif change == "images":
        (project / "images/0/000.png").unlink()
    with pytest.warns(zqba.SetupWarning, match=change):
        stopped(**options)
    stopped("unbroken", **options)
    assert contents("run") == contents("unbroken")


def test_work_from_another_kind_of_default_device_is_not_mixed_in(stopped, monkeypatch):
    monkeypatch.setattr("zqba.app.jobs.choose_device", lambda _: torch.device("cuda"))
    with pytest.warns(zqba.SetupWarning, match="Starting afresh.*device"):
        stopped()


def test_an_image_whose_pixels_changed_is_done_again(stopped, data):
    PIL.Image.fromarray(data[0][2]).save("images/1/001.png")
    stopped()
    stopped("unbroken")
    assert contents("run") == contents("unbroken")


@pytest.mark.parametrize("tensor", ["head.bias", "norm2.running_mean"])
def test_any_change_to_a_tensor_makes_another_model(stopped, tensor):
    weights = load_file("target.safetensors")
    weights[tensor][-1] += 1e-5  # Too little to show in any answer.
    save_file(weights, "target.safetensors")
    with pytest.warns(zqba.SetupWarning, match="Starting afresh.*target"):
        stopped()


def test_a_changed_onnx_file_makes_another_model(project, net, fill_disk_at_third_chunk):
    def evaluate(network):
        export_onnx(network, "model.onnx", torch.rand(1, 3, 24, 24))
        zqba.evaluate("images", "model.onnx", attack="noise", output="run")

    fill_disk_at_third_chunk()
    with pytest.raises(OSError, match="No space"):
        evaluate(net)
    changed = copy.deepcopy(net)
    changed.head.bias.data[-1] += 1e-5
    with pytest.warns(zqba.SetupWarning, match="Starting afresh.*target"):
        evaluate(changed)


def test_two_commands_do_not_write_one_output(stopped, project):
    lock = filelock.FileLock(project / "run/.zqba-unfinished/lock")
    with lock, pytest.raises(zqba.InputError, match="Another zqba"):
        stopped()


def test_learning_starts_afresh_from_a_damaged_state(project, monkeypatch):
    def learn(output):
        return zqba.bank("images", "models.py:surrogate", maps="learned", steps=3, output=output)

    with monkeypatch.context() as patch:
        patch.setattr("zqba.app.api.bank.save_bank", None)
        with pytest.raises(TypeError):
            learn("damaged")
    (state,) = project.glob(".zqba-unfinished-*/*/*.step")
    state.write_bytes(state.read_bytes()[:-100])
    assert torch.equal(learn("damaged").maps, learn("unbroken").maps)
