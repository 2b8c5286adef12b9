import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest
import stand_in_device
import torch
from torch.utils import backend_registration

import zqba


def compare_with_the_cpu(device, surrogate, target, rasters, labels):
    def outcomes(device):
        options = {"labels": labels, "device": device, "precision": "fp32", "progress": False}
        maps = zqba.bank(rasters, surrogate, **options).maps
        learned = zqba.bank(rasters, surrogate, maps="learned", steps=3, **options)
        attacks = {"attack": ["refined", "learned", "square", "zoo"], "steps": 2, "queries": 5}
        defences = ["jpeg:75", "blur:1", "resize:0.5"]
        run = zqba.evaluate(
            rasters, target, surrogate=surrogate, defence=defences, **attacks, **options
        )
        return maps, learned.maps, run.results

    there, here = outcomes(device), outcomes("cpu")
    for ours, expected in zip(there[:2], here[:2], strict=True):
        assert torch.cosine_similarity(ours.flatten(1), expected.flatten(1)).min() > 0.99
    for ours, expected in zip(there[2], here[2], strict=True):
        assert ours.accuracy == pytest.approx(expected.accuracy, abs=0.1)
        assert ours.ssim_min >= 0.95
    assert next(surrogate.parameters()).is_cpu


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_a_gpu_agrees_with_the_cpu(device, net, other_net, data):
    if not getattr(torch, device).is_available():
        pytest.skip(f"there is no {device} device")
    compare_with_the_cpu(device, net, other_net, *data)


def compare_on_the_stand_in(*arguments):
    _registration = stand_in_device.register()
    with pytest.raises(AssertionError):
        torch.ones(2, device=stand_in_device.NAME) + torch.ones(2)
    compare_with_the_cpu(stand_in_device.NAME, *arguments)


def test_no_tensor_is_left_on_the_wrong_device(net, other_net, data):
    if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        pytest.skip("this torch has no backends written in Python")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        child.submit(compare_on_the_stand_in, net, other_net, data[0][:12], data[1][:12]).result()
