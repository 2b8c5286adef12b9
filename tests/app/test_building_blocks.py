"""A user's own attack in `evaluate`, and `zqba.Attacker` in a user's own loop."""

import copy
import pickle
import random
import threading
from functools import partial

import numpy as np
import pytest
import torch
from support import as_inputs, grainy_rasters, largest_change, lower_ssim, skimage_ssim
from torch.utils.data import DataLoader, TensorDataset, default_collate

import zqba
from zqba.core.tensors import as_rasters


def speckles(images, labels):
    return images.add_(torch.randn_like(images) * random.uniform(0.001, 0.002))


def global_state():
    generators = random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()
    return pickle.dumps(generators), torch.is_grad_enabled(), torch.get_num_threads()


@pytest.mark.parametrize("library", ["torchattack", "torchattacks"])
def test_a_librarys_attack_joins_the_table_within_the_budget(library, net, other_net, data):
    on_cpu = {"device": "cpu"} if library == "torchattack" else {}  # The other follows its model.
    attack = pytest.importorskip(library).DIFGSM(copy.deepcopy(net), eps=2 / 255, **on_cpu)
    attacks = [attack, "learned"]
    run = zqba.evaluate(data[0], other_net, labels=data[1], attack=attacks)
    results = {result.attack: result for result in run.results}
    assert list(results) == ["learned", "DIFGSM", "noise", "checkerboard"]
    own = results["DIFGSM"]
    assert 0.95 <= own.ssim_min < 0.96  # Most values move equally far, so SSIM falls in steps.
    assert 2 < own.linf_max <= 16
    assert own.success_rate > results["noise"].success_rate + 0.2
    assert "DIFGSM" in run.worst_case[0].attacks
    assert not own.white_box


def test_an_own_attack_runs_only_in_the_callers_thread(net, data):
    """It shares the global generators, and may be unsafe to call twice at once."""
    threads, sizes = set(), [raster[:, : 20 + i] for i, raster in enumerate(data[0][:8])]

    def attack(images, labels):
        threads.add(threading.get_ident())
        return speckles(images, labels)

    zqba.evaluate(sizes, net, attack=attack, controls=False, checks=False)
    assert threads == {threading.get_ident()}


def test_an_own_attack_gets_the_targets_numbers_and_is_marked_if_it_calls_it(net, data):
    seen = []

    def noise(images, labels):
        seen.extend(labels.tolist())
        net(images)
        return speckles(images, labels)

    labels = ["abc"[label] for label in data[1][:3]]
    target = zqba.Model(net, classes=list("cba"))
    run = zqba.evaluate(data[0][:3], target, labels=labels, attack=noise, checks=False)
    assert seen[-3:] == [2, 1, 0]
    assert [(r.attack, r.white_box) for r in run.results[:2]] == [
        ("noise #2", True),
        ("noise", False),
    ]


def test_an_own_attack_repeats_and_is_told_from_another_of_its_name(net, data, tmp_path):
    def run(attack, **options):
        return zqba.evaluate(data[0], net, labels=data[1], attack=attack, **options)

    before = global_state()
    first = run(speckles, output=tmp_path / "run")
    assert global_state() == before
    assert run(speckles).rows.equals(first.rows)
    assert zqba.report(tmp_path / "run", run(speckles)).obstacles == []
    (other := partial(lambda x, y: speckles(speckles(x, y), y))).__name__ = "speckles"
    assert "differ in response" in zqba.report(first, run(other)).obstacles[0]


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        (lambda x, y: x * 255, "from .* to 2.*0..1"),
        (lambda x, y: x[:, :1], r"returned \(1, 1, 24, 24\)"),
        (lambda x, y: x * torch.nan, "from nan"),
        (lambda x, y: x + y.sum(), "failed .*None without labels"),
        (lambda x: x, "failed .*argument"),
    ],
)
def test_an_own_attack_of_the_wrong_form_is_refused(net, data, attack, message):
    with pytest.raises(zqba.InputError, match=message):
        zqba.evaluate(data[0], net, attack=attack)


def test_an_own_attack_that_only_rounds_cannot_pass_a_gate(net, data):
    run = zqba.evaluate(data[0], net, labels=data[1], attack=lambda x, y: (x - 0.45) + 0.45)
    with pytest.raises(zqba.InputError, match="unchanged"):
        run.below(0.1)


@pytest.fixture(scope="module")
def attacker(net, data):
    return zqba.Attacker(data[0], labels=data[1], surrogate=net, progress=False)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_an_attacker_fools_another_model_and_leaves_the_caller_alone(
    attacker, other_net, data, mode
):
    x, y = as_inputs(data[0][:12]), torch.tensor(data[1][:12])
    with mode(), torch.autocast("cpu"):
        before = global_state()
        attacked = attacker(x, y)
        assert global_state() == before
    assert torch.equal(x, as_inputs(data[0][:12]))
    assert (other_net(attacked).argmax(dim=1) != y).float().mean() > 0.7
    for clean, raster in zip(data[0], as_rasters((attacked * 255).round().byte()), strict=False):
        assert lower_ssim(clean, raster) >= 0.95
        assert largest_change(clean, raster) <= 16


@pytest.mark.parametrize("attack", ["refined", "learned", "noise"])
def test_each_call_is_new_and_the_calls_repeat_with_the_seed(net, data, attack):
    x, made = as_inputs(data[0][:2]), zqba.Attacker(data[0], attack=attack, surrogate=net)
    restored = pickle.loads(pickle.dumps(made))
    first, second = made(x), made(x)
    assert not torch.equal(first, second)
    assert torch.equal(first, restored(x))


@pytest.mark.parametrize("shape", [(2, 3, 24, 24), (3, 24, 24), (2, 1, 24, 24)])
def test_floats_between_the_levels_keep_their_form_and_the_budget(attacker, data, shape):
    exact = as_inputs(data[0][:2])[:, : shape[-3]].double()
    x = (0.9 * exact + 0.013).flatten()[: np.prod(shape)].view(shape).requires_grad_()
    attacked = attacker(x)
    assert (attacked.shape, attacked.dtype, attacked.requires_grad) == (shape, x.dtype, False)
    assert 1 < 255 * (attacked - x).abs().max() <= 16.001
    pair = (as_rasters(255 * each.view(-1, *shape[-3:])) for each in (x, attacked))
    assert min(map(skimage_ssim, *pair, strict=True)) >= 0.95


def attacked_batch(attacker, items):
    return attacker(*default_collate(items))


@pytest.mark.parametrize("context", ["fork", "forkserver"])
def test_workers_differ_from_each_other_and_between_epochs(net, data, context):
    # A head fitted to so many images keeps more tensors than a new process takes file descriptors.
    rasters, names = grainy_rasters(150, seed=3)[0], list("abcde") * 30
    # torch refuses gradients in a fork once another test has used a device.
    options = {"attack": "learned"} if context == "fork" else {"surrogate": net, "steps": 1}
    attacker = zqba.Attacker(rasters, labels=names, **options)
    same = TensorDataset(as_inputs(data[0][:1] * 2), torch.tensor(data[1][:1] * 2))
    collate = partial(attacked_batch, attacker)
    options = {"num_workers": 2, "multiprocessing_context": context, "timeout": 120}
    loader = DataLoader(same, collate_fn=collate, **options)
    assert len({batch.numpy().tobytes() for _ in range(2) for batch in loader}) == 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: ((x - 0.5) / 0.2, y), "must be in 0..1"),
        (lambda x, y: (x.byte(), y), "not torch.uint8"),
        (lambda x, y: (x.permute(0, 2, 3, 1), y), "shaped"),
        (lambda x, y: (x, y[:2]), "for each of 3 images"),
        (lambda x, y: (x.numpy(), y), "not a ndarray"),
        (lambda x, y: (x, list("abc")), "Give a class number"),
        (lambda x, y: (x[:1], y), "Give a class number"),
        (lambda x, y: (x, y + 1), "in class 3"),
    ],
)
def test_tensors_of_the_wrong_form_are_refused(attacker, data, change, message):
    with pytest.raises(zqba.InputError, match=message):
        attacker(*change(as_inputs(data[0][:3]), torch.tensor(data[1][:3])))
