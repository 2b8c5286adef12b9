"""Finding a model's class scores, and refusing outputs that are something else."""

from collections import namedtuple

import pytest
import timm
import torch
import torchscript
import torchvision
import transformers
from support import as_inputs, export_onnx, grainy_rasters
from torch import nn
from torch.nn import functional as F

import zqba
from zqba.core.images import Label
from zqba.models.outputs.classes import imagenet_classes, match_labels
from zqba.models.runtime import Runtime
from zqba.models.sources.settings import with_settings
from zqba.models.surrogates.surrogate import Surrogate
from zqba.models.target import Target

RASTERS, LABELS = grainy_rasters(24, seed=4)
INPUTS = as_inputs(RASTERS)
Pair = namedtuple("Pair", "first second")
SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
SMALL |= {"intermediate_size": 32, "image_size": 24, "patch_size": 8}


def logits_of(model, kind=Target, labels=()):
    labels = [Label(index=number) for number in labels]
    return kind(model, RASTERS[0], Runtime(precision="fp32"), labels).logits_of(RASTERS)


def wide(logits):
    return logits.repeat(1, 5) * 2


def evaluate(model, **options):
    return zqba.evaluate(RASTERS, model, attack="noise", controls=False, progress=False, **options)


@pytest.mark.parametrize(
    ("dress", "settings", "labels"),
    [
        (lambda z: (wide(z), z), {"classes": list("abc")}, ()),
        (lambda z: (wide(z), z), {}, (0, 1, 2)),
        (lambda z: [z, wide(z)], {}, (0, 1, 2)),
        (lambda z: (z[:, :1], z), {}, (2,)),
        (lambda z: (wide(z), z), {"output": 1}, ()),
        (lambda z: (-z, z), {"output": -1}, ()),
        (lambda z: {"a": -z, "b": z}, {"output": "b"}, ()),
        (lambda z: {"logits": -z, "b": z}, {"output": 1}, ()),
        (lambda z: Pair(-z, z), {"output": "second"}, ()),
        (lambda z: {"a": (-z, z)}, {"output": "a.1"}, ()),
        (lambda z: {"embedding": wide(z), "scores": z}, {}, ()),
        (lambda z: {"aux": -z, "out": z}, {}, ()),
        (lambda z: (z, -z, None), {}, ()),
        (lambda z: (z.sum(), z), {}, ()),
        (lambda z: (z.argmax(1), z), {}, ()),
        (lambda z: (z, [wide(z), z[..., None, None].expand(-1, -1, 4, 4)]), {}, ()),
        (lambda z: (z[..., None, None].expand(-1, -1, 4, 4), z), {}, ()),
        (lambda z: [z.numpy()], {}, ()),
        (lambda z: list(z.numpy()), {}, ()),
    ],
)
def test_the_output_that_fits_is_scored(net, dress, settings, labels):
    model = zqba.Model(lambda x: dress(net(x)), **settings)
    assert torch.equal(logits_of(model, labels=labels), net(INPUTS))


@pytest.mark.parametrize("kind", [Target, Surrogate])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("classes", [2, 3, 9])
def test_what_feeds_the_last_layer_is_not_taken_for_scores(net, kind, order, classes):
    head = nn.Linear(3, classes)
    found = logits_of(lambda x: (features := net(x), head(features))[::order], kind)
    torch.testing.assert_close(found, head(net(INPUTS)))


@pytest.mark.parametrize(
    ("dress", "settings", "message"),
    [
        (lambda z: (wide(z), z), {}, r"output=0 \(15 values\) or output=1 \(3 values\)"),
        (lambda z: {"shape": z, "colour": -z}, {}, "output=shape .* or output=colour"),
        (lambda z: {"shape": z}, {"output": "size"}, "no output 'size'.* one of shape"),
        (lambda z: (z, z), {"output": "2"}, "no output '2'"),
    ],
)
def test_an_unclear_output_is_a_question(net, dress, settings, message):
    with pytest.raises(zqba.InputError, match=message):
        logits_of(with_settings(zqba.Model(lambda x: dress(net(x))), settings))


def test_the_labels_choose_the_output_for_the_white_box_row_too(net):
    run = evaluate(lambda x: (wide(z := net(x)), z), labels=LABELS, white_box=True, steps=1)
    assert run.settings["targets"][0]["output"] == 1
    assert [result.clean_accuracy > 0.9 for result in run.results] == [True, True]


@pytest.mark.parametrize(
    "dress",
    [
        lambda z: (z * 1e3).exp(),
        lambda z: z - torch.inf,
        lambda z: z[:, 0] - torch.inf,
        lambda z: z.double() * 1e300,
    ],
)
def test_infinite_scores_are_refused(net, dress):
    with pytest.raises(zqba.InputError, match="infinite"):
        logits_of(lambda x: dress(net(x)))


@pytest.mark.parametrize(
    "dress",
    [lambda z: (z * 1e3).softmax(1).log(), lambda z: z - torch.tensor([0, torch.inf, 0])],
)
def test_minus_infinity_only_rules_a_class_out(net, dress):
    expected, found = dress(net(INPUTS)), logits_of(lambda x: dress(net(x)))
    assert expected.isinf().any()
    assert found.isfinite().all()
    assert torch.equal(found.argmax(1), expected.argmax(1))


def vit(**config):
    return transformers.ViTForImageClassification(transformers.ViTConfig(**SMALL, **config))


def hidden(network):
    return lambda images: network(images)


def with_layer(network, name, layer):
    setattr(network, name, layer)
    return network


def resnet():
    return torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4, 3)


def clip_tower():
    sizes = {"img_size": 24, "patch_size": 8, "embed_dim": 24, "depth": 1}
    network = timm.create_model("vit_base_patch32_clip_224.openai", **sizes)
    return zqba.Model(network)


BACKBONES = {
    "timm": lambda: hidden(timm.create_model("test_resnet", num_classes=0)),
    "emptied timm": lambda: with_layer(timm.create_model("test_resnet"), "fc", nn.Identity()),
    "emptied": lambda: nn.DataParallel(with_layer(resnet(), "fc", nn.Sequential())),
    "scripted": lambda: torchscript.script(with_layer(resnet(), "fc", nn.Identity())),
    "cut off": lambda: nn.Sequential(*list(resnet().children())[:-1]),
    "pooled": lambda: transformers.ViTModel(transformers.ViTConfig(**SMALL)),
    "CLIP": lambda: transformers.CLIPVisionModelWithProjection(
        transformers.CLIPVisionConfig(**SMALL)
    ),
    "timm's CLIP": clip_tower,
    "unit length": lambda: nn.Sequential(resnet(), Apply(F.normalize)),
    "layer norm": lambda: nn.Sequential(nn.Flatten(), nn.Linear(1728, 192), nn.LayerNorm(192)),
}


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, values):
        return self.function(values)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("backbone", BACKBONES)
def test_features_are_refused_as_a_target_and_serve_as_a_surrogate(backbone):
    torch.manual_seed(0)
    network = BACKBONES[backbone]()
    with pytest.raises(zqba.InputError, match="no accuracy to measure"):
        evaluate(network)
    assert zqba.bank(RASTERS[:2], network, maps="gradient", precision="fp32").maps.any()


def test_labels_do_not_make_a_cut_off_network_a_classifier():
    with pytest.raises(zqba.InputError, match="without its classifier layer"):
        evaluate(BACKBONES["cut off"](), labels=LABELS)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda net: nn.Sequential(net, nn.Sigmoid()), "sigmoid over 3 outputs"),
        (lambda net: lambda x: ((z := net(x)) - z.mean()).sigmoid(), "sigmoid over 3 outputs"),
        (lambda net: lambda x: net(x).sigmoid_().numpy(), "sigmoid over 3 outputs"),
        (
            lambda net: torchscript.script(nn.Sequential(net, nn.Sigmoid())),
            "sigmoid over 3 outputs",
        ),
        (lambda net: lambda x: 1 / (1 + (-net(x) - 20).exp()), "do not add up to 1"),
        (lambda net: hidden(vit(num_labels=1, problem_type="regression")), "is a regression"),
        (lambda net: lambda x: net(x)[:, 0], "regression cannot be measured"),
    ],
)
def test_other_tasks_are_refused_with_the_reason(net, build, message):
    with pytest.raises(zqba.InputError, match=message):
        evaluate(build(net), labels=LABELS)


@pytest.mark.parametrize(
    "build",
    [
        lambda net: zqba.Model(
            with_layer(timm.create_model("test_resnet", num_classes=0), "fc", nn.Linear(96, 3))
        ),
        lambda net: nn.Sequential(
            timm.create_model("test_resnet", num_classes=0), nn.Linear(96, 3)
        ),
        lambda net: torchvision.models.squeezenet1_1(num_classes=100),
        lambda net: with_layer(nn.Sequential(net), "head", nn.Identity()),
        lambda net: lambda x: (net(x)[:, :1] * torch.tensor([-1, 1])).sigmoid(),
        lambda net: lambda x: net(x) * net(x).sigmoid(),
        lambda net: lambda x: x.mean((2, 3)),
        lambda net: lambda x: net(x.clamp(0, 1)).relu().clamp(max=0.1).repeat(1, 20),
        lambda net: zqba.Model(lambda x: F.normalize(net(x)), classes=list("abc")),
        lambda net: vit(num_labels=1, problem_type="multi_label_classification"),
    ],
)
def test_an_unusual_classifier_is_not_refused(net, build):
    torch.manual_seed(0)
    assert not zqba.check(RASTERS, build(net)).problems


def test_labels_show_that_scores_of_unit_length_are_a_classifiers(net):
    assert not zqba.check(RASTERS, lambda x: F.normalize(net(x)), labels=LABELS).problems


KEPT = [701, 0, 217]
NAMES = ["parachute", "n01440764", "English_springer"]


def among_imagenet(net, background=0):
    """A class outside the subset always has the highest score."""
    head = nn.Linear(3, 1000 + background)
    nn.init.zeros_(head.weight)
    nn.init.constant_(head.bias, 99)
    rows = [output + background for output in KEPT]
    head.weight.data[rows], head.bias.data[rows] = torch.eye(3), 0
    return nn.Sequential(net, head)


@pytest.mark.parametrize("background", [0, 1])
@pytest.mark.parametrize(
    "labels",
    [LABELS, [KEPT[n] for n in LABELS], [imagenet_classes()[KEPT[n]][-9:] for n in LABELS]],
)
def test_fewer_classes_restrict_the_scoring_to_those_outputs(net, background, labels):
    if background and labels[0] == KEPT[0]:
        labels = [label + 1 for label in labels]
    model = zqba.Model(among_imagenet(net, background), classes=NAMES, offset=background)
    run = evaluate(model, labels=labels, white_box=True, steps=1)
    assert run.rows["clean_prediction"].to_pylist()[:24] == net(INPUTS).argmax(1).tolist()
    assert run.results[0].clean_accuracy > 0.9
    assert run.settings["targets"][0]["output_subset"] == [output + background for output in KEPT]


def test_a_subset_is_of_the_names_that_the_model_came_with(net):
    model = with_settings(zqba.Model(net, classes=["cat", "dog", "fox"]), {"classes": "fox,cat"})
    assert torch.equal(logits_of(model), net(INPUTS)[:, [2, 0]])
    features, logits = Surrogate(model, RASTERS[0], Runtime(precision="fp32")).activations(INPUTS)
    torch.testing.assert_close(net.head(features)[:, [2, 0]], logits)
    live = vit(id2label=dict(enumerate(["cat", "dog", "fox"]))).eval()
    found = logits_of(zqba.Model(live, classes=["fox", "dog"]))
    torch.testing.assert_close(found, live(INPUTS).logits[:, [2, 1]])


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        (["tench", "unicorn"], "'unicorn' is not one of its own"),
        (["tench", "crane"], "'crane' fits more than one"),
        (["tench", "n01440764"], "Remove one"),
        (["tench"], "1000 outputs but 1 class names"),
    ],
)
def test_a_subset_is_never_guessed(net, classes, message):
    with pytest.raises(zqba.InputError, match=message):
        zqba.check(RASTERS, zqba.Model(among_imagenet(net), classes=classes))


def test_a_number_stands_in_only_for_a_name_that_is_spelled_alike(net):
    names = [name.partition(",")[0] for name in imagenet_classes()[:40]]
    model = zqba.Model(net, classes=names)

    def outputs_with(last):
        labels = [Label(name, number) for number, name in enumerate([*names[:-1], last])]
        return list(match_labels(labels, model, 40).values())

    with pytest.warns(zqba.SetupWarning, match="by its number"):
        assert outputs_with(f"{names[-1]}2") == list(range(40))
    with pytest.raises(zqba.InputError, match="no class named 'zebra'"):
        outputs_with("zebra")


def test_classes_numbered_by_their_order_must_be_all_of_an_unnamed_models(net):
    labels = [Label("cat", 0), Label("fox", 1)]
    assert list(match_labels(labels, zqba.Model(net), 2, positional_classes=2).values()) == [0, 1]
    with pytest.raises(zqba.InputError, match="classes=FILE"):
        match_labels(labels, zqba.Model(net), 3, positional_classes=2)


class Headed(nn.Module):
    """Its features are as many as its classes."""

    def __init__(self, ending):
        super().__init__()
        self.head, self.ending = nn.Linear(3, 3), ending

    def forward(self, images):
        features = images.mean((2, 3))
        return self.ending(features, self.head(features))


def exported(network, path):
    if path.suffix == ".pt2":
        torch.export.save(torch.export.export(network.eval(), (INPUTS[:2],)), path)
    elif path.suffix == ".ts":
        torchscript.trace(network.eval(), INPUTS[:2]).save(path)
    else:
        export_onnx(network, path, INPUTS[:2])
    return str(path)


@pytest.mark.parametrize("suffix", ["pt2", "ts", "onnx"])
def test_an_export_that_ends_in_a_sigmoid_is_refused(tmp_path, suffix):
    network = Headed(lambda _, logits: logits.sigmoid())
    with pytest.raises(zqba.InputError, match="ends in a sigmoid over 3"):
        logits_of(exported(network, tmp_path / f"model.{suffix}"))


@pytest.mark.parametrize("suffix", ["pt2", "ts", "onnx"])
def test_an_exports_features_are_never_scored(tmp_path, suffix):
    network = Headed(lambda *both: both)
    model = exported(network, tmp_path / f"model.{suffix}")
    if suffix != "pt2":  # Only there can the layers be watched.
        with pytest.raises(zqba.InputError, match="output="):
            logits_of(model, labels=range(3))
        model += ",output=1"
    torch.testing.assert_close(logits_of(model, labels=range(3)), network(INPUTS)[1])


def test_an_output_that_a_model_does_not_have_is_refused():
    with pytest.raises(zqba.InputError, match="no output '1'"):
        logits_of(zqba.Model(Headed(lambda _, logits: logits), output=1))
