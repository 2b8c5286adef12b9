import copy
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from unittest.mock import patch

import numpy as np
import PIL.Image
import pytest
import stand_in_device
import torch
from scipy.ndimage import gaussian_filter
from support import grainy_rasters, largest_change, lower_ssim, textured
from torch.nn.functional import scaled_dot_product_attention

import zqba
from zqba.budget import Budget, Proposal
from zqba.budget.ssim import ssim
from zqba.core.images import (
    Batch,
    Picture,
    distance,
    resize_pixels,
    scaled_size,
    size_of,
    stack,
    unstack,
)
from zqba.core.samples import Samples

# These images are so small that they would otherwise be fitted on the CPU.
always_fitting_on_the_device = patch("zqba.budget.LEAST_DEVICE_PIXELS", 0)


@always_fitting_on_the_device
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


def fitting_job(size, scale, smoothness=0):
    """Six images, among them a grey and a partly clear one. Two of their directions are useless."""
    random = np.random.default_rng(scale)
    rasters = [textured(random, *size, contrast) for contrast in (0, 8, 60, 20, 20, 20)]
    rasters[1] = rasters[1][..., [0, 0, 0]]
    pictures = [Picture("", None, raster) for raster in rasters]
    samples = Samples(rasters[3], random.choice(np.uint8([0, 100, 255]), (*size, 1)))
    pictures[3] = Picture("", None, samples.raster(), samples=samples)
    noise = random.standard_normal((6, 3, *scaled_size(size, scale)), np.float32)
    direction = torch.from_numpy(gaussian_filter(noise, smoothness, axes=(2, 3)))
    direction[4], direction[5, 0, 0, 0] = 1, torch.nan
    return Batch(pictures, stack(picture.raster for picture in pictures)), direction


@always_fitting_on_the_device
def compare_fits(device):
    for job in [((32, 32), 32), ((50, 70), 32), ((150, 200), 96, 4), ((150, 40), 20)]:
        batch, direction = fitting_job(*job)
        here, there = (Budget().fit(batch, Proposal(direction.to(d))) for d in ("cpu", device))
        assert distance(here, there).float().mean() < 0.1
        assert torch.equal(there[4:], batch.pixels[4:])
        assert (there[1] == there[1, 0]).all()
        for clean, attacked in zip(unstack(batch.pixels), unstack(there), strict=True):
            size = direction.shape[:1:-1]
            shrunk = [np.asarray(PIL.Image.fromarray(r).resize(size)) for r in (clean, attacked)]
            assert min(lower_ssim(clean, attacked), lower_ssim(*shrunk)) >= 0.95
            assert max(largest_change(clean, attacked), largest_change(*shrunk)) <= 16
        shrunk = resize_pixels(there.to(device), size_of(direction))
        assert torch.equal(shrunk.cpu(), resize_pixels(there, size_of(direction)))

    clean = stack([textured(np.random.default_rng(0), 300, 400)])
    barely_changed = clean.clone()
    barely_changed[0, 0, 150, 200] ^= 1
    assert ssim(clean.to(device), barely_changed.to(device)) < 1


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_a_gpu_agrees_with_the_cpu(device, net, other_net, data):
    if not getattr(torch, device).is_available():
        pytest.skip(f"there is no {device} device")
    compare_with_the_cpu(device, net, other_net, *data)
    compare_fits(device)


def compare_on_the_stand_in(*arguments):
    _registration = stand_in_device.register()
    with pytest.raises(AssertionError):
        torch.ones(2, device=stand_in_device.NAME) + torch.ones(2)
    compare_with_the_cpu(stand_in_device.NAME, *arguments)
    surrogate, _, rasters, _ = arguments
    compare_mixed_sizes(surrogate)
    compare_beside_a_thumbnail(surrogate)
    few, many = (waits_in_refined(surrogate, rasters[:count]) for count in (3, 12))
    assert 0 < many <= few + 2  # The fit may need another try for one of them.

    compare_fits(stand_in_device.NAME)
    wide, tall = fitting_job((150, 200), 96, 4), fitting_job((150, 40), 20)
    *searching, finished = waits_in_fit(*wide)
    assert (max(searching), finished) == (len(wide[1]), wide[0].pixels.numel())
    assert waits_in_fit(*tall) == [tall[1].numel()]


@always_fitting_on_the_device
def waits_in_fit(batch, direction):
    stand_in_device.waits.clear()
    Budget().fit(batch, Proposal(direction.to(stand_in_device.NAME)))
    return stand_in_device.waits


def compare_mixed_sizes(surrogate):
    framed = zqba.Model(surrogate, zqba.Preprocessing(resize=64, crop=56))
    random = np.random.default_rng(0)
    mixed = [textured(random, 90 + number, 123 + number) for number in range(6)]

    def attacked(rasters, device):
        stand_in_device.operations.clear()
        done = zqba.perturb(rasters, surrogate=framed, steps=4, device=device, progress=False)
        return [image.pixels for image in done.images], len(stand_in_device.operations)

    _, for_one_size = attacked([raster[:90, :120] for raster in mixed], stand_in_device.NAME)
    there, for_six_sizes = attacked(mixed, stand_in_device.NAME)
    assert for_six_sizes < 1.1 * for_one_size
    for clean, ours, expected in zip(mixed, there, attacked(mixed, "cpu")[0], strict=True):
        assert lower_ssim(clean, ours) >= 0.95
        changes = [(each - clean.astype(float)).ravel() for each in (ours, expected)]
        assert np.corrcoef(changes)[0, 1] > 0.8


def compare_beside_a_thumbnail(surrogate):
    """Transformers get more say on photos alone, though a thumbnail may be padded to one shape."""
    transformer = copy.deepcopy(surrogate)
    transformer.register_forward_hook(with_attention)
    framing = zqba.Preprocessing(resize=(32, 32))
    rasters, labels = grainy_rasters(12, seed=0, size=(64, 64))
    options = {"labels": labels, "toward": 1, "steps": 2, "progress": False}
    options["surrogate"] = [zqba.Model(each, framing) for each in (surrogate, transformer)]
    attacked = []
    for side in (40, 64):
        images = [rasters[0][:side, :side], *rasters[1:]]
        attacked.append(zqba.perturb(images, device=stand_in_device.NAME, **options).images[-1])
    assert (attacked[0].pixels != attacked[1].pixels).mean() < 0.01


def with_attention(_network, _inputs, scores):
    tokens = scores[:, None, :, None]
    return scores + 0.1 * scaled_dot_product_attention(tokens, tokens, tokens)[:, 0, :, 0]


@always_fitting_on_the_device
def waits_in_refined(surrogate, rasters):
    stand_in_device.waits.clear()
    zqba.perturb(rasters, surrogate=surrogate, steps=2, device=stand_in_device.NAME, progress=False)
    return len(stand_in_device.waits)


def test_no_tensor_is_on_the_wrong_device_or_fetched_for_each_image(net, other_net, data):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        child.submit(compare_on_the_stand_in, net, other_net, data[0][:12], data[1][:12]).result()


HOSTS = [
    "pass",
    "torch.set_float32_matmul_precision('high')",
    "torch.set_float32_matmul_precision('medium')",
    "backends.cuda.matmul.allow_tf32 = True; backends.cudnn.benchmark = True",
    "backends.fp32_precision = 'tf32'",
    "backends.fp32_precision = 'ieee'",
    "backends.fp32_precision = 'bf16'",
    "backends.cudnn.conv.fp32_precision = 'ieee'; backends.cuda.matmul.fp32_precision = 'tf32'",
    "torch.set_float32_matmul_precision('high'); backends.fp32_precision = 'ieee'",
]


def precision_flags():
    def old(read):
        try:
            return read()
        except RuntimeError:
            return "mixed"

    backends = torch.backends
    kernels = (
        backends.cuda.matmul,
        backends.cudnn.conv,
        backends.mkldnn.matmul,
        backends.mkldnn.conv,
    )
    return {
        "kernels": {kernel.fp32_precision for kernel in kernels},
        "each": [each.fp32_precision for each in (backends, backends.cudnn, *kernels)],
        "matmul": old(torch.get_float32_matmul_precision),
        "cudnn": old(lambda: backends.cudnn.allow_tf32),
        "benchmark": backends.cudnn.benchmark,
        "autocast": torch.is_autocast_enabled("cpu"),
    }


def flags_around_a_check(host, rasters):
    exec(host, {"torch": torch, "backends": torch.backends})
    during = []

    def network(images):
        during.append(precision_flags())
        return images.mean((2, 3))

    with torch.autocast("cpu"):
        before = precision_flags()
        zqba.check(rasters, network)
        return before, during, precision_flags()


@pytest.mark.parametrize("host", HOSTS)
def test_a_target_keeps_its_precision_and_the_host_its_flags(host, data):
    # Some of these flags cannot be unset, so each host is a process of its own.
    context = multiprocessing.get_context("forkserver" if os.name == "posix" else "spawn")
    with ProcessPoolExecutor(1, context) as child:
        before, during, after = child.submit(flags_around_a_check, host, data[0][:4]).result()
    assert after == before
    assert during
    for flags in during:
        assert (flags["kernels"], flags["matmul"], flags["autocast"]) == (
            {"ieee"},
            "highest",
            False,
        )
        assert flags["cudnn"] is False or "fp32_precision" in host
