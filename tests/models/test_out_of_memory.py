"""Running out of memory leads to a smaller batch, and never to a weaker attack or to blame."""

import numpy as np
import pytest
import torch
from support import grainy_rasters

import zqba
from zqba.models.runtime import Runtime
from zqba.models.target import Target

RASTERS, LABELS = grainy_rasters(12, seed=6)


def on_a_gpu():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


FAILURES = [on_a_gpu, lambda: torch.empty(2**60, dtype=torch.uint8), lambda: np.empty(2**57)]


def cramped(network, most, fail=on_a_gpu, *, backwards=False):
    def run(images):
        run.batches.append(len(images))
        logits = network(images)
        if len(images) > most and not backwards:
            fail()
        if len(images) > most and logits.requires_grad:
            logits.register_hook(lambda _: fail())
        return logits

    run.batches = []
    return run


@pytest.mark.parametrize("fail", FAILURES)
@pytest.mark.parametrize("batch_size", [None, 12])
def test_a_smaller_batch_is_tried_and_remembered(net, fail, batch_size):
    target = Target(network := cramped(net, 4, fail), RASTERS[0], Runtime(batch_size=batch_size))
    expected = Target(net, RASTERS[0], Runtime()).logits_of(RASTERS)
    for _ in range(2):
        torch.testing.assert_close(target.logits_of(RASTERS), expected)
    assert [batch for batch in network.batches if batch > 4] == [12, 6]


@pytest.mark.parametrize("fail", FAILURES)
def test_one_image_that_does_not_fit_is_a_memory_error(net, fail):
    with pytest.raises(MemoryError, match="out of memory while running"):
        zqba.check(RASTERS, cramped(net, 0, fail))
    with pytest.raises(MemoryError, match="out of memory while running"):
        zqba.bank(RASTERS, cramped(net, 0, fail, backwards=True))


@pytest.mark.parametrize("backwards", [False, True])
def test_refined_and_guided_maps_are_the_same_in_smaller_batches(net, backwards):
    def outcomes(surrogate):
        options = {"labels": LABELS, "precision": "fp32", "progress": False}
        attacked = zqba.perturb(RASTERS, attack="refined", surrogate=surrogate, steps=2, **options)
        pixels = np.stack([image.pixels for image in attacked.images])
        return pixels.astype(int), zqba.bank(RASTERS, surrogate, **options).maps

    (ours, our_maps), (expected, maps) = map(outcomes, (cramped(net, 3, backwards=backwards), net))
    assert np.abs(ours - expected).mean() < 0.02
    torch.testing.assert_close(our_maps, maps, atol=1e-4, rtol=1e-3)


def test_a_trial_that_runs_out_of_memory_is_not_taken_for_a_failed_one(net):
    def network(images):
        return net(images * 0) if images.min() >= 0 else on_a_gpu()

    with pytest.raises(MemoryError):
        zqba.check(RASTERS, network, labels=LABELS)
