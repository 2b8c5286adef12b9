import numpy as np
import pytest
import torch
import torchvision
from captum.attr import GuidedBackprop, Saliency
from support import TinyNet, as_inputs, textured, with_weights_of
from torch import nn
from torch.nn import functional as F

import zqba
from zqba.models.runtime import bfloat16_pays, choose_device

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:captum")


def maps_of(network, rasters, **options):
    return zqba.bank(rasters, network, precision="fp32", **options).maps


def attribute(method, network, rasters, **options):
    inputs = as_inputs(rasters).requires_grad_()
    return method(network).attribute(inputs, network(inputs).argmax(1), **options)


def assert_same_maps(actual, expected):
    """To float tolerance. Rounding can tip the odd unit over zero, which moves a few values."""
    errors = (actual - expected).flatten(1).norm(dim=1) / expected.flatten(1).norm(dim=1)
    assert errors.median() < 1e-4
    assert errors.max() < 1e-2


def test_guided_maps_equal_captums(net, data):
    assert_same_maps(maps_of(net, data[0]), attribute(GuidedBackprop, net, data[0]))


def test_gradient_maps_equal_captums(net, data):
    expected = attribute(Saliency, net, data[0], abs=False)
    assert_same_maps(maps_of(net, data[0], maps="gradient"), expected)


def test_guided_maps_of_a_resnet_equal_captums():
    torch.manual_seed(0)
    resnet = torchvision.models.resnet18(num_classes=10)
    rasters = [textured(np.random.default_rng(seed), 64, 64) for seed in range(5)]
    resnet(as_inputs(rasters))  # Gives batch norm statistics that are worth folding.
    assert_same_maps(maps_of(resnet.eval(), rasters), attribute(GuidedBackprop, resnet, rasters))


def discarding_result(features):
    features.relu_()
    return features


def through_a_view(features):
    features[:, :8].relu_()
    F.relu(features[:, 8:], inplace=True)
    return features


@pytest.mark.parametrize(
    "relu",
    [
        nn.ReLU(),
        nn.ReLU(inplace=True),
        F.relu,
        torch.relu,
        torch.relu_,
        torch.ops.aten.relu.default,
        discarding_result,
        through_a_view,
        lambda features: torch.relu(input=features),
        lambda features: features.clamp(min=0),
    ],
)
def test_relu_is_guided_however_it_is_written(net, data, relu):
    rasters = data[0][:6]
    guided = maps_of(with_weights_of(net, TinyNet(relu, relu)), rasters)
    assert_same_maps(guided, attribute(GuidedBackprop, net, rasters))
    assert not torch.allclose(guided, maps_of(net, rasters, maps="gradient"), atol=1e-3)


def test_an_activation_whose_output_is_edited_is_guided(net, data):
    def maps_with(activation):
        return maps_of(with_weights_of(net, TinyNet(activation, activation)), data[0][:6])

    assert_same_maps(maps_with(lambda x: F.relu6(x).div_(2)), maps_with(lambda x: F.relu6(x) / 2))


class PositiveGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, features):
        return features.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient.clamp(min=0)


@pytest.mark.parametrize(
    ("activation", "function"),
    [
        (nn.ReLU6(inplace=True), F.relu6),
        (F.relu6, F.relu6),
        (nn.SiLU(inplace=True), F.silu),
        (nn.GELU(), F.gelu),
        (nn.Hardswish(inplace=True), F.hardswish),
        (nn.LeakyReLU(), F.leaky_relu),
    ],
)
def test_other_activations_pass_positive_gradient_through_their_derivative(
    net, data, activation, function
):
    def by_the_rule(features):
        return PositiveGradient.apply(function(features))

    rasters = data[0][:6]
    reference = with_weights_of(net, TinyNet(by_the_rule, by_the_rule))
    guided = maps_of(with_weights_of(net, TinyNet(activation, activation)), rasters)
    assert_same_maps(guided, attribute(Saliency, reference, rasters, abs=False))


def test_a_clamp_to_the_pixel_range_is_not_an_activation(net, data):
    rasters = [raster.clip(1, 254) for raster in data[0]]
    assert_same_maps(maps_of(lambda x: net(x.clamp(0, 1)), rasters), maps_of(net, rasters))


def test_a_plain_gradient_is_never_called_guided(data):
    with pytest.raises(zqba.InputError, match="--maps gradient"):
        maps_of(TinyNet(torch.tanh, torch.tanh), data[0])


def test_a_model_without_gradients_is_refused(net, data):
    with pytest.raises(zqba.InputError, match="no gradients"):
        maps_of(lambda images: net(images.detach()), data[0])


def test_maps_are_of_the_logit_even_behind_a_softmax(net, data):
    assert_same_maps(maps_of(nn.Sequential(net, nn.Softmax(1)), data[0]), maps_of(net, data[0]))


@pytest.mark.parametrize("batch_size", [1, 7])
def test_batch_size_changes_no_map(net, data, batch_size):
    assert_same_maps(maps_of(net, data[0], batch_size=batch_size), maps_of(net, data[0]))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_works_where_gradients_are_off(net, data, mode):
    with mode():
        maps = maps_of(with_weights_of(net, TinyNet()), data[0])
    assert_same_maps(maps, maps_of(net, data[0]))


def test_constant_maps_are_skipped_and_an_empty_bank_is_an_error(net, data):
    def dead_on_black(images):
        return net(images) * (images.amax((1, 2, 3)) > 0)[:, None]

    black = np.zeros_like(data[0][0])
    bank = zqba.bank([data[0][0], black, data[0][1]], dead_on_black)
    assert (len(bank), [skipped.id for skipped in bank.skipped]) == (2, ["000001"])
    with pytest.raises(zqba.InputError, match="empty"):
        zqba.bank([black], dead_on_black)


def test_mixed_sizes_give_maps_of_the_first_size(net):
    random = np.random.default_rng(0)
    assert maps_of(net, [textured(random, 20, 30), textured(random, 41, 25)]).shape == (
        2,
        3,
        20,
        30,
    )


@pytest.mark.parametrize("kind", ["guided", "gradient"])
def test_automatic_precision_correlates_with_fp32(shared, pretrained, kind):
    if not bfloat16_pays(choose_device(None), depthwise=False):
        pytest.skip("this machine runs every surrogate in fp32")
    model = pretrained("timm:resnet18.a1_in1k")
    auto, exact = (
        zqba.bank(shared / "photos/fit", model, maps=kind, limit=16, precision=precision).maps
        for precision in ("auto", "fp32")
    )
    pairs = zip(auto.flatten(1), exact.flatten(1), strict=True)
    assert min(np.corrcoef(first, second)[0, 1] for first, second in pairs) >= 0.98
