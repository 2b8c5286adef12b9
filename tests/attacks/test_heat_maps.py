import copy

import pytest
import pytorch_grad_cam
import torch
from support import as_inputs, grainy_rasters
from torch import nn
from torchvision import models

import zqba

RASTERS, _ = grainy_rasters(3, seed=0, size=(64, 64))


@pytest.fixture(scope="module")
def resnet():
    torch.manual_seed(0)
    network = models.ResNet(models.resnet.BasicBlock, [1] * 4, num_classes=5)
    network(torch.rand(4, 3, 64, 64))  # Gives batch norm statistics, and FullGrad its biases.
    return network


@pytest.mark.parametrize("method", ["GradCAM", "EigenGradCAM", "FullGrad"])
def test_maps_are_the_librarys_and_the_network_is_untouched(resnet, method):
    bank = zqba.bank(RASTERS, resnet, maps=method.lower())
    assert resnet.training
    assert all(weight.grad is None and weight.requires_grad for weight in resnet.parameters())
    own = copy.deepcopy(resnet)
    heat = getattr(pytorch_grad_cam, method)(own, [own.layer4])(as_inputs(RASTERS), None)
    assert bank.maps.shape == (3, 3, 64, 64)
    assert bank.maps.numpy() == pytest.approx(heat[:, None].repeat(3, axis=1), abs=1e-3)


def test_a_last_stage_of_one_pixel_gives_way_to_an_earlier_one(resnet):
    small, _ = grainy_rasters(3, seed=0, size=(32, 32))
    assert len(zqba.bank(small, resnet, maps="eigengradcam")) == 3


def test_a_network_without_convolutional_stages_is_refused():
    patches = nn.Sequential(nn.Conv2d(3, 4, 16, 16), nn.Flatten(), nn.Linear(64, 3))
    with pytest.raises(zqba.InputError, match="convolutional"):
        zqba.bank(RASTERS, patches, maps="gradcam")
