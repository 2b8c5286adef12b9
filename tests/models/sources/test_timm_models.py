"""timm networks as users have them: wrapped, with new heads, in folders and as state dicts."""

import argparse
import pickle
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from safetensors.torch import save_file
from support import TinyNet
from timm.models._hub import save_for_hf
from torch import nn

import zqba
from zqba import InputError
from zqba.models.runtime import Runtime
from zqba.models.sources import load_model
from zqba.models.surrogates.surrogate import Surrogate
from zqba.models.target import Target

NAMES = "ant", "bee", "cat"


def resnet(**options):
    return timm.create_model("test_resnet", **options).eval()


def with_head(network, name, head):
    setattr(network, name, head)
    return network


def was_reset(network):
    network.reset_classifier(3)
    return network


def assert_same_scores(model, network, shape=(2, 3, 32, 32)):
    images = torch.rand(shape)
    assert torch.equal(model.network.eval()(images), network.eval()(images))


@pytest.fixture(scope="module")
def stock():
    return load_model(resnet())


@pytest.fixture
def process_group():
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize(
    "wrap",
    [
        nn.DataParallel,
        nn.parallel.DistributedDataParallel,
        torch.compile,
        lambda network: torch.compile(nn.DataParallel(network)),
        lambda network: nn.Sequential(network, nn.Softmax(1)),
    ],
)
def test_a_wrapped_network_keeps_what_it_records(stock, data, process_group, wrap):
    for role in (Target, Surrogate):
        model = role(wrap(resnet()), data[0][0], Runtime()).model
        assert (model.preprocessing, model.classes) == (stock.preprocessing, stock.classes)


@pytest.mark.parametrize(
    "build",
    [
        lambda: resnet(num_classes=3),
        lambda: was_reset(resnet()),
        lambda: with_head(resnet(), "fc", nn.Linear(96, 3)),
        lambda: with_head(resnet(), "fc", nn.Sequential(nn.Linear(96, 1000), nn.Linear(1000, 3))),
        lambda: nn.Sequential(resnet(num_classes=0), nn.Linear(96, 3)),
    ],
)
def test_a_new_head_keeps_the_preprocessing_and_drops_the_names(stock, data, build):
    for role in (Target, Surrogate):
        ready = role(build(), data[0][0], Runtime())
        assert (ready.model.preprocessing, ready.model.classes) == (stock.preprocessing, None)
        assert ready.outputs == 3


def test_a_model_without_preprocessing_gets_that_of_its_timm_network(stock):
    network = resnet(num_classes=3)
    named = load_model(pickle.loads(pickle.dumps(zqba.Model(network, classes=NAMES))))
    assert (named.preprocessing, named.classes) == (stock.preprocessing, NAMES)
    plain = load_model(zqba.Model(network, zqba.Preprocessing()))
    assert load_model(plain).preprocessing == zqba.Preprocessing()


def test_a_function_in_a_file_may_return_a_timm_network(stock, tmp_path):
    source = "import timm\nbuild = lambda: timm.create_model('test_resnet', num_classes=3)"
    (tmp_path / "model.py").write_text(source)
    assert load_model(f"{tmp_path}/model.py:build").preprocessing == stock.preprocessing


def test_a_wrapper_that_may_normalise_gets_no_preprocessing():
    class Normalising(nn.Module):
        def __init__(self, network):
            super().__init__()
            self.module, self.pretrained_cfg = network, network.pretrained_cfg

        def forward(self, images):
            return self.module(2 * images - 1)

    normalise = torchvision.transforms.Normalize(0.5, 0.5)
    for wrapper in (Normalising(resnet()), nn.Sequential(normalise, resnet())):
        assert load_model(nn.DataParallel(wrapper)).preprocessing == zqba.Preprocessing()


def test_a_changed_size_and_number_of_channels_are_honoured():
    model = load_model(timm.create_model("test_vit", img_size=48, in_chans=1))
    assert (model.preprocessing.crop, model.channels) == ((48, 48), "grey")
    assert load_model(with_head(resnet(), "conv1", nn.Sequential(nn.Conv2d(1, 32, 3)))).channels
    with pytest.raises(InputError, match="4 channels"):
        load_model(resnet(in_chans=4))


@pytest.mark.parametrize("names", [list(NAMES), dict(enumerate(NAMES))])
@pytest.mark.parametrize("prefix", ["", "hf:", "timm:local-dir:"])
def test_a_saved_folder_brings_its_label_names(stock, tmp_path, names, prefix):
    network = resnet(num_classes=3)
    save_for_hf(network, tmp_path, model_config={"label_names": names}, safe_serialization=True)
    model = load_model(f"{prefix}{tmp_path}")
    assert (model.preprocessing, model.classes) == (stock.preprocessing, NAMES)
    assert_same_scores(model, network)


def test_a_timm_model_that_transformers_saved_loads(stock, tmp_path):
    save_for_hf(resnet(num_classes=3), tmp_path, model_config={"label_names": NAMES})
    wrapper = transformers.AutoModelForImageClassification.from_pretrained(tmp_path)
    wrapper.save_pretrained(tmp_path / "again")
    model = load_model(tmp_path / "again")
    assert (model.preprocessing, model.classes) == (stock.preprocessing, NAMES)
    assert_same_scores(model, wrapper.timm_model)


def test_a_repository_on_the_hub_is_the_same_model(pretrained):
    name = "mobilenetv3_small_100.lamb_in1k"
    expected = pretrained(f"timm:{name}")
    for source in (f"hf:timm/{name}", f"timm:hf-hub:timm/{name}"):
        model = load_model(source)
        assert (model.preprocessing, model.classes) == (expected.preprocessing, expected.classes)
        assert_same_scores(model, expected.network)


def prefixed(prefix, weights):
    return {prefix + name: weight for name, weight in weights.items()}


@pytest.mark.parametrize(
    "pack",
    [
        lambda weights: weights,
        lambda weights: prefixed("_orig_mod.module.", weights),
        lambda weights: {"model": weights, "best": np.float64(0.9), "data": Path("photos")},
        lambda weights: {
            "state_dict": prefixed("backbone.", weights) | {"criterion.weight": torch.ones(3)}
        },
        lambda weights: {
            "args": argparse.Namespace(model="test_resnet", mean=None, interpolation=""),
            "state_dict": resnet(num_classes=3).state_dict(),
            "state_dict_ema": weights,
        },
    ],
)
def test_fine_tuned_weights_load_without_a_download(stock, tmp_path, monkeypatch, pack):
    monkeypatch.setattr("timm.models._builder.load_pretrained", pytest.fail)
    tuned = resnet(num_classes=3)
    torch.save(pack(tuned.state_dict()), tmp_path / "best.pth")
    model = load_model(f"timm:test_resnet,weights={tmp_path}/best.pth")
    assert (model.preprocessing, model.classes) == (stock.preprocessing, None)
    assert_same_scores(load_model(model), tuned)


def test_the_options_of_timms_training_script_are_used(tmp_path):
    tuned = resnet(num_classes=1000, global_pool="max")
    options = argparse.Namespace(img_size=32, crop_pct=0.5, mean=[0.1], std=[0.2], gp="max")
    options.model_kwargs = {"checkpoint_path": "another.pth"}
    torch.save({"args": options, "state_dict": tuned.state_dict()}, tmp_path / "best.pth.tar")
    model = load_model(f"timm:test_resnet,weights={tmp_path}/best.pth.tar")
    assert model.preprocessing == zqba.Preprocessing(64, (32, 32), "bilinear", [0.1] * 3, [0.2] * 3)
    assert model.classes is None
    assert_same_scores(model, tuned)


def test_the_weights_show_the_size_and_the_channels(tmp_path):
    tuned = timm.create_model("test_vit", img_size=48, in_chans=1, num_classes=2)
    save_file(tuned.state_dict(), tmp_path / "w.safetensors")
    model = load_model(f"timm:test_vit,weights={tmp_path}/w.safetensors")
    assert (model.preprocessing.crop, model.channels) == ((48, 48), "grey")
    assert_same_scores(model, tuned, (2, 1, 48, 48))


def test_torchvision_takes_weights_with_a_new_head(tmp_path):
    tuned = torchvision.models.squeezenet1_1(num_classes=3)
    torch.save(tuned.state_dict(), tmp_path / "w.pth")
    model = load_model(f"torchvision:squeezenet1_1,weights={tmp_path}/w.pth")
    assert (model.preprocessing.crop, model.classes) == (224, None)
    assert_same_scores(model, tuned)


def test_weights_load_into_a_copy_of_the_users_network(project, net):
    untrained = TinyNet(classes=7)
    assert_same_scores(load_model("models.py:target,weights=surrogate.safetensors"), net)
    assert_same_scores(
        load_model(zqba.Model(untrained, weights=Path("surrogate.safetensors"))), net
    )
    assert untrained.head.weight.shape == (7, 64)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: {name: w[name] for name in w if name != "head.bias"}, "lack head.bias"),
        (
            lambda w: w | {"conv1.weight": torch.zeros(8, 3, 3, 3), "norm1.bias": torch.zeros(8)},
            "shaped",
        ),
        (lambda w: prefixed("student.", w) | prefixed("teacher.", w), "have teacher"),
        (lambda w: prefixed("net.", w) | {"mean": torch.zeros(3)}, "have mean"),
        (lambda w: prefixed("net.", w) | {"head.bias": torch.zeros(3)}, "outside net"),
    ],
)
def test_weights_that_do_not_fit_are_refused(net, tmp_path, change, message):
    torch.save(change(net.state_dict()), tmp_path / "w.pth")
    with pytest.raises(InputError, match=message):
        load_model(zqba.Model(net, weights=tmp_path / "w.pth"))


def test_only_a_torch_module_takes_weights(project):
    torch.export.save(torch.export.export(nn.Flatten(), (torch.rand(1, 3, 4, 4),)), "m.pt2")
    sources = "m.pt2,weights=w.pth", "http://127.0.0.1:1/v2/models/m,weights=w.pth"
    for source in (*sources, zqba.Model(torch.relu, weights="w.pth")):
        with pytest.raises(InputError, match="weights="):
            load_model(source)


@pytest.mark.parametrize("wrap", [nn.DataParallel, torch.compile])
def test_a_wrapped_network_at_the_head_of_a_sequence_keeps_its_preprocessing(stock, wrap):
    model = load_model(nn.Sequential(wrap(resnet()), nn.Softmax(1)))
    assert model.preprocessing == stock.preprocessing
