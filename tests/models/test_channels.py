"""Models that take BGR or grey images."""

import numpy as np
import PIL.Image
import pytest
import timm
import torch
import torchscript
from support import as_inputs, grainy_rasters
from torch import nn
from torchvision.transforms.functional import to_tensor

import zqba
from zqba.models.preprocessing import IMAGENET
from zqba.models.runtime import Runtime
from zqba.models.sources.settings import split_settings, with_settings
from zqba.models.target import Target

RASTERS, LABELS = grainy_rasters(48, seed=5)
CAFFE_MEAN = torch.tensor([103.939, 116.779, 123.68]).view(3, 1, 1)


def stated(model, settings):
    return with_settings(model, split_settings(f",{settings}")[1])


def logits_of(model):
    return Target(model, RASTERS[0], Runtime()).logits_of(RASTERS)


def grey_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(1, 4, 5), nn.ReLU(), nn.Flatten(), nn.Linear(1600, 3))


def test_imagenets_statistics_follow_their_colours_into_bgr(net):
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (IMAGENET.mean, IMAGENET.std))
    model = zqba.Model(lambda x: net(x.flip(1) * std + mean))
    for settings in (
        "mean=imagenet,std=imagenet,channels=bgr",
        "channels=BGR,mean=0.406,0.456,0.485,std=0.225,0.224,0.229",
    ):
        found = logits_of(stated(model, settings))
        torch.testing.assert_close(found, net(as_inputs(RASTERS)), atol=1e-3, rtol=0)


def test_a_bgr_surrogates_maps_are_in_the_images_own_colours(net):
    swapped = zqba.Model(lambda x: net(x.flip(1)), channels="bgr")
    ours, expected = (zqba.bank(RASTERS, m, precision="fp32").maps for m in (swapped, net))
    torch.testing.assert_close(ours, expected)


@pytest.mark.parametrize(
    ("undo", "given", "fix"),
    [
        (lambda x: x.flip(1), "channels=rgb", "channels=bgr"),
        (lambda x: x, "channels=bgr", "channels=rgb"),
    ],
)
def test_check_names_the_channel_order_that_works(net, undo, given, fix):
    model = stated(zqba.Model(lambda x: net(undo(x))), given)
    (problem,) = zqba.check(RASTERS, model, labels=LABELS).problems
    assert f"with {fix}, so" in problem
    assert not zqba.check(RASTERS, stated(model, fix), labels=LABELS).problems


def test_check_finds_bgr_together_with_caffes_normalisation(net):
    model = zqba.Model(lambda x: net((x + CAFFE_MEAN).flip(1) / 255))
    (problem,) = zqba.check(RASTERS, model, labels=LABELS).problems
    fix = problem.partition(" with ")[2].partition(", so")[0]
    assert fix.startswith("channels=bgr,mean=")
    assert zqba.check(RASTERS, stated(model, fix), labels=LABELS).targets[0].clean_accuracy > 0.9


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "build",
    [
        grey_network,
        lambda: torchscript.script(grey_network()),
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(576, 3)),
        lambda: nn.Sequential(nn.Flatten(0), nn.Unflatten(0, (-1, 576)), nn.Linear(576, 3)),
        lambda: timm.create_model("test_resnet", in_chans=1, num_classes=3).eval(),
    ],
)
def test_a_grey_model_is_found_and_sees_what_pillow_would_give_it(build):
    network = build()
    model = zqba.Model(lambda x: network(x), zqba.Preprocessing(mean=(0.5,), std=0.25))
    greys = torch.stack([to_tensor(PIL.Image.fromarray(r).convert("L")) for r in RASTERS])
    torch.testing.assert_close(logits_of(model), network((greys - 0.5) / 0.25))


def test_a_model_that_converts_to_grey_itself_gets_rgb():
    network = grey_network()
    found = logits_of(lambda x: network(x[:, :1]))
    torch.testing.assert_close(found, network(as_inputs(RASTERS)[:, :1]))


def test_a_grey_model_is_a_surrogate():
    network = grey_network()
    options = {"attack": "refined", "steps": 1, "controls": False, "checks": False}
    (result,) = zqba.evaluate(RASTERS[:12], network, surrogate=network, **options).results
    assert result.white_box
    assert result.success_rate > 0.5


@pytest.mark.parametrize(
    ("settings", "message"),
    [("mean=0.1,0.2,0.3", "one mean and one std"), ("size=30", r"\(1, 1, 30, 30\).*size=")],
)
def test_a_grey_models_own_problem_is_the_one_named(settings, message):
    with pytest.raises(zqba.InputError, match=message):
        logits_of(stated(zqba.Model(grey_network()), settings))


def test_a_grey_model_takes_the_average_of_imagenets_statistics():
    (target,) = zqba.check(RASTERS, zqba.Model(grey_network(), IMAGENET)).targets
    assert target.model.input_in_words().endswith("grey, mean 0.449, std 0.226")
    black = target.model.normalise(as_inputs([np.zeros((1, 1, 3), np.uint8)]))
    assert black.item() == pytest.approx(-0.449 / 0.226)


def test_the_command_shows_the_channels_and_refuses_others(project, run_command):
    command = "check images --no-labels --target models.py:target,channels="
    assert "BGR in 0..1" in run_command(f"{command}bgr").stdout
    assert "rgb, bgr or grey" in run_command(f"{command}hsv", status=2).stderr
