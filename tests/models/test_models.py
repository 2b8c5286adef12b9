import copy
from types import SimpleNamespace

import numpy as np
import PIL.Image
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from support import TinyNet, as_inputs, textured, with_weights_of
from torch import nn

import zqba
from zqba.core.images import Label, Picture
from zqba.models.outputs.classes import imagenet_classes, match_labels
from zqba.models.runner import Runner
from zqba.models.runtime import Runtime
from zqba.models.sources import load_model
from zqba.models.surrogates.surrogate import Surrogate
from zqba.models.target import Target


def predictions(network, rasters, **options):
    pictures = [Picture(str(number), None, raster) for number, raster in enumerate(rasters)]
    return (
        Target(network, rasters[0], Runtime(**options)).score(pictures, None).predictions.tolist()
    )


def state_of(network):
    return (
        [(m.training, len(m._forward_hooks), len(m._forward_pre_hooks)) for m in network.modules()],
        [(p.requires_grad, p.grad, p.stride()) for p in network.parameters()],
        [value.tolist() for value in network.state_dict().values()],
        len(nn.modules.module._global_forward_pre_hooks),
    )


@pytest.mark.parametrize("wrap", [lambda net: net, lambda net: lambda images: net(images)])
def test_a_model_in_train_mode_acts_as_in_eval_mode_and_is_left_as_it_was(net, data, wrap):
    training = copy.deepcopy(net).train()
    training.norm2.eval()
    training.conv1.requires_grad_(False)
    before = state_of(training)
    assert predictions(wrap(training), data[0]) == net(as_inputs(data[0])).argmax(1).tolist()
    assert torch.equal(zqba.bank(data[0], wrap(training)).maps, zqba.bank(data[0], net).maps)
    assert state_of(training) == before


def test_a_forward_that_raises_is_explained_and_leaves_the_model_as_it_was(data):
    broken = nn.Sequential(TinyNet(), nn.Linear(7, 2)).train()
    before = state_of(broken)
    with pytest.raises(zqba.InputError, match=r"failed on a batch shaped \(1, 3, 24, 24\)"):
        zqba.bank(data[0], broken)
    assert state_of(broken) == before


@pytest.mark.parametrize("batch_size", [1, 5])
@pytest.mark.parametrize(
    "dress",
    [
        lambda logits: (logits, logits * 0),
        lambda logits: {"logits": logits, "features": logits * 0},
        lambda logits: SimpleNamespace(logits=logits),
        lambda logits: logits.softmax(1),
        lambda logits: logits.log_softmax(1),
        lambda logits: logits.numpy(),
        lambda logits: logits.tolist(),
        lambda logits: logits.squeeze(),
        lambda logits: logits[..., None, None],
    ],
)
def test_every_form_of_output_gives_the_same_predictions(net, data, dress, batch_size):
    dressed = predictions(lambda images: dress(net(images)), data[0], batch_size=batch_size)
    assert dressed == net(as_inputs(data[0])).argmax(1).tolist()


@pytest.mark.parametrize(
    "dress", [lambda z: z, lambda z: z[:, None], torch.sigmoid, lambda z: z.sigmoid().tolist()]
)
def test_one_output_is_a_binary_classifier(net, data, dress):
    expected = (net(as_inputs(data[0]))[:, 0] > 0).int().tolist()
    assert set(expected) == {0, 1}
    assert predictions(lambda images: dress(net(images)[:, 0]), data[0]) == expected


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (lambda images: images, "last layer missing"),
        (lambda images: images.mean((2, 3)).argmax(1), "Cannot find scores"),
        (lambda images: images.mean((2, 3)) * torch.nan, "NaN"),
    ],
)
def test_outputs_that_are_not_scores_are_refused(data, network, message):
    with pytest.raises(zqba.InputError, match=message):
        predictions(network, data[0])


def test_a_logit_taken_for_a_probability_stops_the_run(data):
    with pytest.raises(zqba.InputError, match="logits or probabilities"):
        predictions(lambda images: torch.linspace(0.5, 9, len(images)), data[0])


def test_an_edit_after_the_softmax_counts(net, data):
    def never_the_last_class(images):
        probabilities = net(images).softmax(1)
        probabilities[:, 2] = 0
        return probabilities

    assert set(predictions(never_the_last_class, data[0])) == {0, 1}


class FunctionalDropout(TinyNet):
    def predict(self, images):
        return self.forward(nn.functional.dropout(images, 0.9, self.training))


def test_a_bound_method_runs_in_eval_mode(net, data):
    training = with_weights_of(net, FunctionalDropout()).train()
    assert predictions(training.predict, data[0]) == predictions(net, data[0])


def test_gradient_checkpointing_changes_no_map_and_no_statistics(data):
    torch.manual_seed(0)
    plain, checkpointed = (
        torchvision.models.DenseNet(4, (1, 1), 8, num_classes=3, memory_efficient=efficient)
        for efficient in (False, True)
    )
    for _ in range(20):
        plain(as_inputs(data[0]))
    checkpointed.load_state_dict(plain.state_dict())
    before = state_of(checkpointed)
    maps = [zqba.bank(data[0][:3], n, precision="fp32").maps for n in (checkpointed, plain)]
    assert (maps[0] - maps[1]).norm() < 0.01 * maps[1].norm()
    assert state_of(checkpointed) == before


def test_two_model_files_each_import_their_own_neighbours(tmp_path):
    source = "from settings import NAME\ndef build():\n    return lambda images: NAME\n"
    for version in ("v1", "v2"):
        (tmp_path / version).mkdir()
        (tmp_path / version / "settings.py").write_text(f"NAME = {version!r}")
        (tmp_path / version / "model.py").write_text(source)
    models = [load_model(f"{tmp_path}/{version}/model.py:build") for version in ("v1", "v2", "v1")]
    assert [model.network(None) for model in models] == ["v1", "v2", "v1"]


def test_a_missing_checkpoint_key_is_named(project, net):
    save_file({k: v for k, v in net.state_dict().items() if k != "head.bias"}, "target.safetensors")
    with pytest.raises(zqba.InputError, match=r"head\.bias.*See line"):
        load_model("models.py:target")


class Tangled(nn.Module):
    """Of its batch norms, only the first can be folded."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(3, 3, 3, padding=1) for _ in range(5))
        self.norms = nn.ModuleList(nn.BatchNorm2d(3) for _ in range(4))

    def forward(self, x):
        x = self.norms[0](self.convs[0](x))
        read_twice = self.convs[1](x)
        x = self.norms[1](read_twice) + read_twice
        x = self.norms[2](self.convs[2](x)) + self.norms[2](self.convs[3](x))
        return self.norms[3](self.convs[4](x).relu_()).mean((2, 3))


class Detour(Tangled):
    def forward(self, x):
        features = self.convs[0](x)
        return self.norms[0](features).mean((2, 3)) + float(features.detach().numpy().max())


@pytest.mark.parametrize(("design", "folded"), [(Tangled, 1), (Detour, 0)])
def test_batch_norm_is_folded_only_where_that_is_exact(data, design, folded):
    torch.manual_seed(0)
    network, inputs = design(), as_inputs(data[0])
    for _ in range(10):
        network(inputs)
    runner = Surrogate(network.eval(), data[0][0], Runtime(precision="fp32"))
    torch.testing.assert_close(runner.logits(inputs), network(inputs), atol=1e-4, rtol=1e-4)
    assert sum(map(bool, runner._convolutions.values())) * bool(runner._fast) == folded


@pytest.mark.parametrize("size", [(24, 24), (23, 30), (12, 11)])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding"),
    [(7, 2, 3), (3, 2, 0), (4, 4, 0), (11, 4, 2), ((1, 5), 2, (0, 2))],
)
def test_the_faster_convolutions_have_the_same_gradient(kernel, stride, padding, size):
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(3, 5, kernel, stride, padding),
        nn.Conv2d(5, 4, 1),
        nn.SiLU(inplace=True),
        nn.Flatten(),
    )
    inputs = torch.rand(2, 3, *size, requires_grad=True)
    runner = Surrogate(network, np.zeros((*size, 3), np.uint8), Runtime(precision="fp32"))
    assert runner._fast
    (ours,), (expected,) = (
        torch.autograd.grad(run(inputs).square().sum(), inputs) for run in (runner.logits, network)
    )
    torch.testing.assert_close(ours, expected)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_target_keeps_its_own_precision(net, data, dtype):
    converted = copy.deepcopy(net).to(dtype)
    expected = converted(as_inputs(data[0]).to(dtype)).argmax(1).tolist()
    assert predictions(converted, data[0]) == expected


def test_the_fingerprint_follows_the_weights_and_not_the_wrapping(net, other_net, data):
    same = with_weights_of(net, TinyNet(torch.relu, torch.relu))
    prints = [
        Runner(n, data[0][0], Runtime()).identity.fingerprint
        for n in (net, lambda x: same(x), other_net)
    ]
    assert prints[0] == prints[1] != prints[2]


@pytest.mark.parametrize("size", [(375, 500), (333, 251), (256, 256), (40, 31)])
@pytest.mark.parametrize(
    "name", ["resnet18.a1_in1k", "test_vit.r160_in1k", "convnext_atto.d2_in1k", "squash"]
)
def test_preprocessing_equals_timms_own_transform(name, size):
    squash = {"pretrained_cfg_overlay": {"crop_mode": "squash"}}
    network = (
        timm.create_model("test_resnet", **squash) if name == "squash" else timm.create_model(name)
    )
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    raster = textured(np.random.default_rng(0), *size)
    ours = load_model(network).preprocessing
    expected = transform(PIL.Image.fromarray(raster))
    assert torch.equal(ours.normalise(as_inputs([ours.frame(raster)]))[0], expected)


def test_torchvision_models_bring_their_weights_and_transform(tmp_path, monkeypatch):
    weights = torchvision.models.SqueezeNet1_1_Weights.DEFAULT
    network = torchvision.models.squeezenet1_1().eval()
    cached = tmp_path / "hub" / "checkpoints" / weights.url.rpartition("/")[2]
    cached.parent.mkdir(parents=True)
    torch.save(network.state_dict(), cached)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    raster = textured(np.random.default_rng(0), 301, 402)
    runner = Runner("torchvision:squeezenet1_1", raster, Runtime())
    expected = network(weights.transforms()(PIL.Image.fromarray(raster))[None])
    torch.testing.assert_close(runner.map(runner.logits, [raster])[0], expected[0])


def test_a_backbone_is_refused_as_a_target(data):
    backbone = timm.create_model("test_resnet", num_classes=0)
    with pytest.raises(zqba.InputError, match="no classifier layer"):
        Target(backbone, data[0][0], Runtime())


@pytest.mark.parametrize(
    ("specification", "message"),
    [
        ("resnet18", "timm:NAME"),
        ("timm:no_such_network", "list_pretrained"),
        ("torchvision:no_such_network", "no classifier named"),
        ("torchvision:resnet18.V9", "IMAGENET1K_V1"),
        ("absent.py:build", "does not exist"),
        ("models.py:absent", "defines no 'absent'"),
        ("models.py:load_file", "no arguments"),
    ],
)
def test_a_wrong_specification_names_its_fix(project, specification, message):
    with pytest.raises(zqba.InputError, match=message):
        load_model(specification)


def outputs_for(labels, classes, outputs=1000):
    model = zqba.Model(nn.Identity(), classes=classes, name="model")
    return list(match_labels(labels, model, outputs).values())


@pytest.mark.parametrize("named", [True, False])
def test_imagenet_labels_match_by_id_name_or_number(named):
    names = ["n01440764", "n03888257", "Great_White_Shark", "tinca tinca", "n02012849-crane"]
    labels = [*map(Label, names), Label(index=10)]
    assert outputs_for(labels, imagenet_classes() if named else None) == [0, 701, 2, 0, 134, 10]


def test_wordnet_ids_outrank_a_datasets_own_numbering():
    assert outputs_for([Label("n01440764", 0), Label("n03888257", 1)], None) == [0, 701]


def test_numbers_are_names_only_if_all_of_them_are():
    assert outputs_for([Label(index=i) for i in (0, 1, 2)], ["1", "2", "3"], 3) == [0, 1, 2]
    assert outputs_for([Label(index=i) for i in (1, 2, 10)], ["1", "10", "2"], 3) == [0, 2, 1]


def test_names_outrank_numbers_where_the_model_has_names():
    labels = [Label("cat", 0), Label("dog", 1)]
    assert outputs_for(labels, ["dog", "cat"], 2) == [1, 0]
    assert outputs_for(labels, None, 2) == [0, 1]


@pytest.mark.parametrize(
    ("label", "classes", "outputs", "message"),
    [
        (Label("crane"), None, 1000, r"134 \(crane, n02012849\) or 517"),
        (Label("airplane", 0), ["cat", "dog"], 2, "no class named 'airplane'"),
        (Label("cat"), None, 2, "no class names"),
        (Label(index=3), None, 3, "offset"),
        (Label("cat"), ["cat"], 2, "binary.*one class name"),
    ],
)
def test_a_label_is_never_guessed(label, classes, outputs, message):
    with pytest.raises(zqba.InputError, match=message):
        outputs_for([label], classes, outputs)
