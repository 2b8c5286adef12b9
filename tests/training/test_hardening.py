"""Tiny networks stand in for the pretrained backbones. The manual's example runs the real ones."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchscript
from safetensors.torch import load_file
from support import TinyNet, as_inputs, export_onnx, fit_tiny_net, grainy_rasters
from torch import nn

import zqba
from zqba import InputError, SetupWarning
from zqba.core import defaults
from zqba.evaluation.hardening import job
from zqba.models.hardening import HARDENED, Hardening
from zqba.models.networks.spec import NetworkSpec
from zqba.models.sources import load_model
from zqba.models.sources.hardened_file import save_hardened
from zqba.training import surrogates
from zqba.training.surrogates.backbones import Backbone
from zqba.training.trainer import Trainer

NO_HISTORY = Hardening([], frozenset(), [], 0, {}, [])


@pytest.fixture(scope="module")
def unseen():
    return fit_tiny_net(seed=2)


@pytest.fixture(autouse=True)
def tiny_backbones(monkeypatch, tmp_path, net, unseen):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(surrogates, "BACKBONES", [Backbone("unseen", "", 24)])
    monkeypatch.setattr(surrogates, "load_backbone", lambda *_, **__: zqba.Model(unseen))
    monkeypatch.setattr(surrogates, "can_train", lambda _: False)
    monkeypatch.setattr(job, "HARDENING_BACKBONES", ["seen"])
    monkeypatch.setattr(job, "load_backbone", lambda *_, **__: zqba.Model(net, name="seen"))
    monkeypatch.setattr(defaults, "AUTO_PASSES", 3)


def harden(model, count=30, **options):
    rasters, labels = grainy_rasters(count, seed=5)
    options = {"labels": labels, "epochs": 1, "precision": "fp32", "progress": False} | options
    return zqba.harden(rasters, model, **options)


def test_a_copy_learns_to_withstand_unseen_surrogates(other_net, data):
    weights, state = copy.deepcopy(other_net.state_dict()), torch.get_rng_state()
    hardened = harden(other_net, count=200, epochs=5, max_linf=5)
    assert torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(other_net.state_dict(), weights, rtol=0, atol=0)

    table = {row.test: row for row in hardened.table}
    assert hardened.images == 21
    assert table["White box"].before == table["The old model as the surrogate"].before
    assert all(row.after <= table["Clean"].after for row in hardened.table)
    run = zqba.evaluate(data[0], [other_net, hardened.model], labels=data[1], max_linf=5)
    old, new = run.worst_case
    assert new.clean_accuracy >= 0.9
    assert new.accuracy >= old.accuracy + 0.2


def test_the_file_is_a_target_and_a_plain_state_dict(project, run_command, monkeypatch, data):
    printed = run_command("harden images --model models.py:target --epochs 1 -o hard.safetensors")
    assert "Unseen surrogates" in printed.stdout
    network = TinyNet().eval()
    network.load_state_dict(load_file("hard.safetensors"))
    inputs = as_inputs(data[0])
    torch.testing.assert_close(
        load_model("hard.safetensors").network.eval()(inputs), network(inputs)
    )
    assert str(project).encode() not in Path("hard.safetensors").read_bytes()

    for target in ("hard.safetensors", "models.py:target,weights=hard.safetensors"):
        run = zqba.evaluate("images", target, output="run")
        with pytest.raises(InputError, match="was hardened on 42 of these images"):
            run.below(0)
        record = zqba.load_run("run").settings["targets"][0]["hardening"]
        assert (record["trained_on"], record["surrogates"]) == (42, ["seen", "models.py:target"])
    assert run.worst_case[0].attacks[0] == "refined"

    again = "harden images --model hard.safetensors -o hard.safetensors"
    assert "own file" in run_command(again, status=2).stderr
    assert ".safetensors" in run_command(again.replace("o hard.safetensors", "o a.pth"), 2).stderr
    monkeypatch.setenv("TORCH_HOME", str(project / "another account"))
    with pytest.raises(InputError, match=r"models\.py:target,weights=hard\.safetensors"):
        load_model("hard.safetensors")


def test_a_later_run_does_not_rest_on_what_was_trained_against(other_net, net, data):
    model, third = harden(other_net).model, TinyNet()

    def surrogates_of(**options):
        run = zqba.evaluate(data[0][:6], model, labels=data[1][:6], checks=False, **options)
        assert run.settings["targets"][0]["hardening"]["trained_on"] == 0
        assert "refined" in run.worst_case[0].attacks
        return sum(len(attack["surrogates"]) for attack in run.settings["attacks"])

    assert surrogates_of(surrogate=[net, other_net]) == 3
    assert surrogates_of(surrogate=[net, third]) == 2


def test_surrogates_that_leave_no_fair_test_are_refused(other_net, monkeypatch):
    monkeypatch.setattr(job, "share_weights", lambda *_: True)
    with pytest.raises(InputError, match="none is left to test"):
        harden(other_net)


def test_a_stopped_hardening_goes_on_to_the_same_bytes(other_net, tmp_path, stop_training_at):
    other_net = Awkward(other_net)
    harden(other_net, output=tmp_path / "unbroken.safetensors")
    steps = stop_training_at(2, 6)  # In the model's training, and then in the rival's.
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            harden(other_net, output=tmp_path / "stopped.safetensors")
    harden(other_net, output=tmp_path / "stopped.safetensors")
    assert steps == [0, 1, 1, 2, 0, 1, 1, 2]
    unbroken, stopped = (tmp_path / f"{name}.safetensors" for name in ("unbroken", "stopped"))
    assert stopped.read_bytes() == unbroken.read_bytes()
    assert not list(tmp_path.glob(".*"))


class Awkward(nn.Module):
    """Frozen, with tied and unused weights, and probabilities in a dict."""

    def __init__(self, inner):
        super().__init__()
        self.inner, self.unused = copy.deepcopy(inner).requires_grad_(False), nn.Linear(4, 4)
        self.also_inner = self.inner

    def forward(self, images):
        return {"probabilities": self.inner(images).softmax(dim=1)}


def one_output(network):
    head = nn.Linear(3, 1, bias=False)
    head.weight.data = torch.tensor([[1.0, -0.5, -0.5]])
    return nn.Sequential(network, head)


@pytest.mark.parametrize("kind", ["awkward", "binary", "multilabel"])
def test_other_kinds_of_model_keep_their_accuracy(kind, other_net, tmp_path):
    labels = np.array(grainy_rasters(90, seed=5)[1])
    model, labels = {
        "awkward": (Awkward(other_net), labels),
        "binary": (zqba.Model(one_output(other_net), threshold=0.3), (labels == 0) * 1),
        "multilabel": (zqba.Model(other_net, task="multilabel"), np.eye(3, dtype=int)[labels]),
    }[kind]
    output = tmp_path / "hard.safetensors"
    hardened = harden(model, count=90, labels=labels, epochs=3, max_linf=1, output=output)
    assert hardened.table[0].after >= 0.75
    original = getattr(model, "network", model)
    assert load_file(output).keys() == original.state_dict().keys()
    assert not torch.equal(*(next(n.parameters()) for n in (hardened.model.network, original)))


def test_a_subset_of_classes_is_warned_of_and_kept_in_the_file(other_net, tmp_path):
    rasters, labels = zip(
        *(p for p in zip(*grainy_rasters(30, 5), strict=True) if p[1]), strict=True
    )
    model = zqba.Model(other_net, classes=["b", "c"], own_classes=["a", "b", "c"], source="x.py:f")
    options = {"labels": ["abc"[label] for label in labels], "epochs": 1}
    with pytest.warns(SetupWarning, match="1 of the 3 classes"):
        zqba.harden(list(rasters), model, output=(file := tmp_path / "a.safetensors"), **options)
    with HARDENED.reading(file) as (_, metadata):
        assert json.loads(metadata["settings"])["output_subset"] == [1, 2]


def test_a_rival_that_learned_nothing_is_called_out(other_net, monkeypatch):
    monkeypatch.setattr(Trainer, "run", lambda *_, **__: None)
    assert "so its row shows little" in harden(other_net, count=90).caveats[-1]


def test_a_model_without_weights_to_train_is_refused(project, run_command, net):
    export_onnx(net, "model.onnx", torch.rand(1, 3, 24, 24))
    refusal = run_command("harden images --model model.onnx -o hard.safetensors", status=2).stderr
    assert "zqba.Attacker" in refusal
    with pytest.raises(InputError, match="cannot be trained"):
        harden(lambda images: net(images))
    with pytest.raises(InputError, match="cannot be trained"):
        harden(torchscript.trace(net, torch.rand(2, 3, 24, 24)))
    shutil.copytree("images/0", "unlabelled")
    with pytest.raises(InputError, match="needs labels"):
        zqba.harden("unlabelled", net)


@pytest.mark.parametrize("name", ["timm:test_vit,size=96,weights=", "resnet9:"])
def test_a_published_network_opens_anywhere_with_its_settings(name, tmp_path):
    network = NetworkSpec("resnet9", 3).build()
    if name.startswith("timm"):
        network = timm.create_model("test_vit", num_classes=3, img_size=96)
    torch.save(network.state_dict(), weights := tmp_path / "old.pth")
    model = load_model(f"{name}{weights},classes=a,b,c,channels=bgr,mean=0.25")
    object.__setattr__(model, "hardening", NO_HISTORY)
    save_hardened(model, file := tmp_path / "hard.safetensors")
    weights.unlink()
    assert not (tmp_path / "torch").exists()

    opened, inputs = load_model(file), torch.rand(2, 3, 96, 96)
    assert (opened.classes, opened.channels) == (("a", "b", "c"), "bgr")
    assert (opened.preprocessing, opened.hardening) == (model.preprocessing, NO_HISTORY)
    torch.testing.assert_close(opened.network.eval()(inputs), network.eval()(inputs))
