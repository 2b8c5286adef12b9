import hashlib
import math
import multiprocessing
import os

import pytest
from huggingface_hub import constants as hub_constants
from safetensors.torch import save_file
from support import SHARED, TinyNet, fit_tiny_net, grainy_rasters, write_class_folders
from typer.testing import CliRunner

import zqba
from zqba.app.cli import app
from zqba.budget import visibility
from zqba.core import resuming
from zqba.core.resuming import Journal
from zqba.models.hub_timeout import LONGEST_TIMEOUT
from zqba.models.sources import load_model
from zqba.training.trainer import Trainer

# Ray reads these when any test first imports it: loopback only, on any system, and no reports.
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}

# Tests also download outside zqba's functions, which would see to this.
hub_constants.HF_HUB_ETAG_TIMEOUT = min(hub_constants.HF_HUB_ETAG_TIMEOUT, LONGEST_TIMEOUT)

# One fork server serves all tests that need a fresh process, and imports these only once.
multiprocessing.set_forkserver_preload(
    ["zqba.app.api.demo", "torch._dynamo", "timm", "torchmetrics"]
)


def pytest_collection_modifyitems(items):
    """The slow files go first, so that processes which share the files end together."""
    items.sort(key=lambda item: item.path.parent.name not in ("app", "training"))


@pytest.fixture(scope="session", autouse=True)
def remembered_visibility():
    """Hundreds of runs measure the same few pairs of images, so the real metric sees each once."""
    measure, known = visibility.score, {}

    def score(*pair):
        key = pair[0].shape, *(hashlib.sha256(image.numpy().tobytes()).digest() for image in pair)
        return known[key] if key in known else known.setdefault(key, measure(*pair))

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(visibility, "score", score)
        yield


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip(f"the real images are not at {SHARED}")
    return SHARED


@pytest.fixture(scope="session")
def pretrained():
    """Loads a model by name. A failure to download it fails the test."""
    return load_model


@pytest.fixture(scope="session")
def data():
    """Rasters and labels of three classes that `net` and `other_net` tell apart."""
    return grainy_rasters(48, seed=1)


@pytest.fixture(scope="session")
def net():
    return fit_tiny_net(seed=0)


@pytest.fixture(scope="session")
def other_net():
    return fit_tiny_net(seed=1)


@pytest.fixture(scope="session")
def guided_bank(net):
    rasters, labels = grainy_rasters(12, seed=2)
    return zqba.bank(rasters, net, labels=labels, precision="fp32")


@pytest.fixture
def project(tmp_path, monkeypatch, data, net, other_net, guided_bank):
    """A working directory as a user has it: `images/`, `models.py` and `bank.safetensors`."""
    monkeypatch.chdir(tmp_path)
    write_class_folders(tmp_path / "images", *data)
    zqba.save_bank(guided_bank, "bank.safetensors")
    source = f"from safetensors.torch import load_file\nfrom support import {TinyNet.__name__}\n"
    for name, network in {"surrogate": net, "target": other_net}.items():
        save_file(network.state_dict(), f"{name}.safetensors")
        source += (
            f"def {name}():\n    net = TinyNet()\n"
            f"    net.load_state_dict(load_file('{name}.safetensors'))\n    return net\n"
        )
    (tmp_path / "models.py").write_text(source)
    return tmp_path


@pytest.fixture
def fill_disk_at_third_chunk(monkeypatch):
    """Call it, and the third chunk from then on fails. Those after it do not."""
    calls, keep = [], Journal.cached

    def until_full(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise OSError("No space left on device")
        return keep(*arguments)

    return lambda: monkeypatch.setattr(Journal, "cached", until_full)


@pytest.fixture
def stop_training_at(monkeypatch):
    """Call it with the attempts at a step that are interrupted. It returns a list of them all."""
    steps, take_step = [], Trainer.take_step

    def stop_at(*attempts):
        def step_or_stop(trainer, step):
            steps.append(step)
            if len(steps) in attempts:
                raise KeyboardInterrupt
            take_step(trainer, step)

        monkeypatch.setattr(Trainer, "take_step", step_or_stop)
        monkeypatch.setattr(resuming, "LEAST_SAVE_INTERVAL", 0)
        monkeypatch.setattr(resuming, "SAVING_SHARE", math.inf)
        return steps

    return stop_at


@pytest.fixture
def run_command():
    def run(command, status=0):
        result = CliRunner().invoke(app, command)
        assert result.exit_code == status, result.output
        return result

    return run
