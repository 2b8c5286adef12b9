"""On a real Ray cluster of three nodes, all on this machine's loopback address."""

import importlib
import ipaddress
import json
import os
import socket
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import PIL.Image
import psutil
import pytest
import torch
from support import contents

import zqba
from zqba.data import streaming
from zqba.training import surrogates

MODELS = """
import os, signal, time
from pathlib import Path
from types import SimpleNamespace
import ray, torch

def on_worker():
    return ray.is_initialized() and ray.get_runtime_context().worker.mode == ray.WORKER_MODE

def once(name):
    try:
        return on_worker() and Path(name).exists() and not Path(name).unlink()
    except FileNotFoundError:
        return False

def build():
    with open("loads", "a") as loads:
        print(os.getpid(), file=loads)
    torch.manual_seed(int(on_worker() and Path("other weights").exists()))
    nn = torch.nn
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 22 * 22, 3)
    network = nn.Sequential(*layers)
    network.register_forward_pre_hook(trouble)
    return network

def trouble(_, inputs):
    if on_worker() and any(bool((image == 1).all()) for image in inputs[0]):
        os.kill(os.getpid(), signal.SIGKILL)
    if len(inputs[0]) > 4 and once("kill a worker"):
        os.kill(os.getpid(), signal.SIGKILL)
    if len(inputs[0]) > 4 and once("stall a node"):
        Path("stalled").with_suffix("." + ray.get_runtime_context().get_node_id()).touch()
        time.sleep(600)
"""
EVALUATE = (
    "evaluate images --target cluster_models.py:build --surrogate cluster_models.py:build "
    "--bank bank.safetensors --steps 2 --defence jpeg:90 --no-labels"
)


@pytest.fixture(scope="module")
def cluster():
    """By default Ray listens on every interface, reports its usage and writes to the home."""
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as home:
        # Without this file, a head asks the clouds' metadata addresses where it runs, even with
        # usage reporting off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
        patch.setenv("HOME", home)
        patch.setenv("RAY_TMPDIR", home)
        patch.delenv("RAY_ADDRESS", raising=False)
        import ray  # It reads those variables as it is imported.
        from ray.cluster_utils import Cluster

        assert ray.util.get_node_ip_address() == "127.0.0.1"
        nodes = Cluster()
        impatient = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
        try:
            nodes.add_node(num_cpus=0, include_dashboard=False, _system_config=impatient)
            nodes.add_node(num_cpus=1)
            nodes.add_node(num_cpus=1)
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()


@pytest.fixture(autouse=True)
def small_shards(project, monkeypatch):
    monkeypatch.setattr(streaming, "CHUNK_IMAGES", 8)
    (project / "cluster_models.py").write_text(MODELS)
    (project / "images/1/broken.png").write_bytes(b"not an image")
    # As on a worker. The last digits of a gradient depend on the number of threads.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def test_a_bank_is_the_same_and_each_worker_loads_the_model_once(cluster, run_command):
    command = "bank images --surrogate cluster_models.py:build -o {}/bank"
    run_command(command.format("here"), 3)
    run_command(f"{command.format('there')} --ray {cluster.address}", 3)
    assert contents("there") == contents("here")
    workers = [pid for pid in Path("loads").read_text().split() if int(pid) != os.getpid()]
    assert 1 <= len(workers) == len(set(workers)) <= 2


def test_where_there_is_a_gpu_one_lasting_worker_takes_it(cluster, run_command):
    node = cluster.add_node(num_cpus=2, num_gpus=1)  # Ray takes its word for the GPU.
    try:
        command = "bank images --surrogate cluster_models.py:build -o bank --ray "
        assert "GPUs" in run_command(command + cluster.address, 3).stderr
    finally:
        cluster.remove_node(node)
    assert len(Path("loads").read_text().split()) == 2  # Here, and there.


def test_workers_aim_at_the_same_class(cluster, run_command):
    command = EVALUATE.replace("--no-labels", "--no-checks --from 0 --toward 2")
    run_command(f"{command} -o here")
    run_command(f"{command} -o there --ray {cluster.address}")
    assert contents("there") == contents("here")


def test_workers_use_the_surrogates_that_were_fitted_here_and_keep_the_jod_floor(
    cluster, run_command, monkeypatch
):
    # A worker that fitted its own would not see this, and would load all the backbones.
    monkeypatch.setattr(surrogates, "BACKBONES", surrogates.BACKBONES[-1:])
    command = "perturb images --from 0 --toward 2 --limit 2 --steps 2 --min-jod 9.9"
    run_command(f"{command} -o here")
    run_command(f"{command} -o there --ray {cluster.address}")
    assert contents("there") == contents("here")
    manifest = json.loads(Path("there/manifest.json").read_text())
    assert [s["fit"]["method"] for s in manifest["attack"]["surrogates"]] == ["head"]
    assert all(9.9 <= image["jod"] < 10 for image in manifest["images"])


def test_a_stopped_local_job_goes_on_there(cluster, run_command, fill_disk_at_third_chunk):
    run_command("perturb images -o here", 3)
    fill_disk_at_third_chunk()
    run_command("perturb images -o there", 2)
    assert "cores: 5" in run_command(f"perturb images -o there --ray {cluster.address}", 3).stderr
    assert contents("there") == contents("here")


def test_live_objects_are_sent_over_loopback_alone(cluster, data):
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 24 * 24, 3))
    options = {"attack": "square", "queries": 3, "controls": False, "checks": False}
    there = zqba.evaluate(data[0], network, ray=cluster.address, **options)
    pids = {os.getpid(), *(child.pid for child in psutil.Process().children(recursive=True))}
    ours = [c for c in psutil.net_connections() if c.pid in pids and c.status == "LISTEN"]
    assert there.rows == zqba.evaluate(data[0], network, **options).rows
    addresses = {ipaddress.ip_address(c.laddr.ip.removeprefix("::ffff:")) for c in ours}
    assert addresses
    assert all(address.is_loopback for address in addresses)


def test_a_worker_with_other_weights_is_refused(cluster, run_command):
    Path("other weights").touch()
    refused = run_command(f"{EVALUATE} -o there --ray {cluster.address}", 2)
    assert "differs" in refused.stderr


def test_a_worker_without_the_images_costs_no_earlier_output(cluster, run_command, monkeypatch):
    run_command("perturb images --attack noise -o there", 3)
    before = contents("there")
    with monkeypatch.context() as patch:  # The workers then look for `images` somewhere else.
        patch.setattr("zqba.app.cluster.Path", SimpleNamespace(cwd=Path("images").absolute))
        refused = run_command(f"perturb images --attack noise -o there --ray {cluster.address}", 2)
    assert "same paths" in refused.stderr
    assert before.items() <= contents("there").items()


def test_a_model_whose_code_the_workers_lack_is_refused(cluster, data, monkeypatch):
    Path("hidden").mkdir()
    Path("hidden/only_here.py").write_text("def scores(images): return images.mean((2, 3))")
    monkeypatch.syspath_prepend("hidden")
    scores = importlib.import_module("only_here").scores
    with pytest.raises(zqba.InputError, match="No module named 'only_here'"):
        zqba.evaluate(data[0], scores, attack="learned", checks=False, ray=cluster.address)


def test_a_port_where_nothing_listens_is_refused(cluster, run_command):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        command = f"perturb images -o there --ray 127.0.0.1:{ours.getsockname()[1]}"
        assert "Cannot join" in run_command(command, 2).stderr


# The tests that lose workers come last, since a new one takes many seconds to start.
def test_a_run_is_the_same_though_a_worker_is_killed(cluster, run_command):
    run_command(f"{EVALUATE} -o here", 3)
    Path("kill a worker").touch()
    run_command(f"{EVALUATE} -o there --ray {cluster.address}", 3)
    assert not Path("kill a worker").exists()
    assert contents("there") == contents("here")


def test_a_run_is_the_same_though_a_node_is_lost_for_good(cluster, run_command):
    def remove_the_stalled_node():
        deadline = time.monotonic() + 120
        while not (stalled := list(Path().glob("stalled.*"))) and time.monotonic() < deadline:
            time.sleep(0.1)
        (node,) = (n for n in cluster.worker_nodes if stalled[0].suffix == f".{n.node_id}")
        cluster.remove_node(node, allow_graceful=False)

    run_command(f"{EVALUATE} -o here", 3)
    Path("stall a node").touch()
    with ThreadPoolExecutor(1) as pool:
        removal = pool.submit(remove_the_stalled_node)
        run_command(f"{EVALUATE} -o there --ray {cluster.address}", 3)
    removal.result()
    assert contents("there") == contents("here")


def test_a_shard_that_always_kills_its_worker_is_given_up_and_named(cluster, run_command):
    PIL.Image.new("RGB", (24, 24), "white").save("images/2/white.png")
    command = "evaluate images --target cluster_models.py:build --attack noise --no-labels -o run"
    message = run_command(f"{command} --ray {cluster.address}", 2).stderr
    assert "died 4 times on the shard from 2/047.png to 2/white.png" in message


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("perturb images --ray local", "HOST:PORT"),
        ("perturb images --ray ray://127.0.0.1:1", "HOST:PORT"),
        ("bank images --surrogate models.py:surrogate --maps learned --ray auto", "Leave --ray"),
    ],
)
def test_what_no_cluster_can_do_is_refused_before_any_is_joined(run_command, command, message):
    assert message in run_command(f"{command} -o output", 2).stderr
