"""A target runs as it was written, a surrogate's shortcuts are exact, and neither is altered."""

import copy
import json
import multiprocessing
import sys
import threading
import warnings
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torchscript
from support import TinyNet, as_inputs, grainy_rasters
from torch import nn
from torch.ao import quantization
from torch.nn import functional as F

import zqba
from zqba.attacks.banks.gradient import gradient_maps
from zqba.models.identity import Identity
from zqba.models.runtime import Runtime
from zqba.models.surrogates.surrogate import Surrogate
from zqba.models.target import Target

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::DeprecationWarning", "ignore:.*(quant|reduce_range|compile)"
)

RASTERS, LABELS = grainy_rasters(6, seed=3)
INPUTS = as_inputs(RASTERS)
EXACT = Runtime(precision="fp32")


class Forked(nn.Module):
    """What comes between its convolution and its batch norm depends on the image."""

    def __init__(self, detour, when=lambda images: images.shape[3] != 24):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.other = nn.Conv2d(3, 4, 3), nn.Conv2d(3, 4, 3)
        self.norm, self.head = nn.BatchNorm2d(4), nn.Linear(4, 3)
        self.norm.running_mean.normal_()
        self.norm.running_var.uniform_(0.2, 3)
        self.detour, self.when = detour, when

    def forward(self, images):
        usual = not self.when(images)
        features = self.norm(self.conv(images)) if usual else self.detour(self, images)
        return self.head(features.relu_().mean((2, 3)))


DETOURS = {
    "padded": lambda net, x: net.norm(F.pad(net.conv(x), (0, 1, 0, 1))),
    "no norm": lambda net, x: net.conv(x),
    "other convolution": lambda net, x: net.norm(net.other(x)),
    "read again": lambda net, x: net.norm(features := net.conv(x)) + features,
    "in a list": lambda net, x: net.norm(torch.cat([net.conv(x), net.other(x)], dim=2)),
    "norm twice": lambda net, x: net.norm(net.norm(net.conv(x))),
    "in place": lambda net, x: net.norm(net.conv(x).mul_(2)),
}


def test_a_target_gives_its_networks_own_numbers_to_the_bit(net):
    layouts = []
    network = copy.deepcopy(net)
    network.norm1.register_forward_pre_hook(lambda _, x: layouts.append(x[0].is_contiguous()))
    assert torch.equal(Target(network, RASTERS[0], Runtime()).logits_of(RASTERS), net(INPUTS))
    assert all(layouts)


@pytest.mark.parametrize("kind", [Target, Surrogate])
@pytest.mark.parametrize("detour", DETOURS)
def test_another_size_may_take_another_path(kind, detour):
    network = Forked(DETOURS[detour]).eval()
    runner = kind(network, RASTERS[0], EXACT)
    for width in (23, 24, 23):
        inputs = INPUTS[..., :width].clone().requires_grad_()
        ours, expected = runner.logits(inputs), network(inputs)
        torch.testing.assert_close(ours, expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(z.sum(), inputs) for z in (ours, expected))
        )


def test_a_surrogate_stays_folded_where_it_can_and_finds_its_features_where_it_cannot():
    network = Forked(DETOURS["padded"], when=lambda images: len(images) > 4).eval()
    surrogate, norms = Surrogate(network, RASTERS[0], EXACT), []
    network.norm.register_forward_hook(lambda _, x, y: norms.append(type(x[0]) is torch.Tensor))
    for inputs in (INPUTS[:2], INPUTS[:2, :, :20], INPUTS):
        features, logits = surrogate.activations(inputs)
        torch.testing.assert_close(network.head(features), logits)
    assert norms == [False, False, True]
    torch.testing.assert_close(logits, network(INPUTS))


def prepared_for_quantisation(trained, *, calibrated, fused=True):
    layers = [copy.deepcopy(layer) for layer in (trained.conv1, trained.norm1)]
    torch.manual_seed(0)
    network = nn.Sequential(
        quantization.QuantStub(),
        *layers,
        *(nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 3)),
        quantization.DeQuantStub(),
    ).train()
    if fused:
        quantization.fuse_modules_qat(network, ["1", "2", "3"], inplace=True)
    network.qconfig = quantization.get_default_qat_qconfig(version=int(fused))
    quantization.prepare_qat(network, inplace=True)
    if calibrated:
        network.eval()(INPUTS)
    return network.train()


@pytest.mark.parametrize("kind", [Target, Surrogate])
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("calibrated", [True, False])
def test_quantisation_observers_learn_nothing_from_a_run(net, kind, fused, calibrated):
    network = prepared_for_quantisation(net, calibrated=calibrated, fused=fused)
    before, reference = copy.deepcopy(network.state_dict()), copy.deepcopy(network).eval()
    if calibrated:
        reference.apply(quantization.disable_observer)
    runner = kind(network, RASTERS[0], Runtime())
    runner.logits_of([raster // 4 for raster in RASTERS])
    torch.testing.assert_close(runner.logits_of(RASTERS), reference(INPUTS), atol=0.01, rtol=0)
    if kind is Surrogate:
        assert gradient_maps(runner, INPUTS).any()
    torch.testing.assert_close(network.state_dict(), before, atol=0, rtol=0)


def inside_a_function(network):
    return lambda images: network(images)


def compiled_in_place(network):
    network.compile()
    return network


WRAPPERS = {
    "script": torchscript.script,
    "trace": lambda network: torchscript.trace(network.eval(), INPUTS),
    "frozen": lambda network: torchscript.freeze(torchscript.script(network.eval())),
    "parallel": nn.DataParallel,
    "compiled": torch.compile,
    "compiled in place": compiled_in_place,
    "parallel and compiled": lambda network: nn.DataParallel(torch.compile(network)),
    "hidden and compiled": lambda network: inside_a_function(torch.compile(network)),
    "compiled function": lambda network: torch.compile(inside_a_function(network)),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapped_network_is_a_target_and_a_surrogate_in_eval_mode(net, wrapper):
    wrapped = WRAPPERS[wrapper](network := copy.deepcopy(net).train())
    modes = [getattr(each, "training", None) for each in (wrapped, network)]
    torch.testing.assert_close(Target(wrapped, RASTERS[0], EXACT).logits_of(RASTERS), net(INPUTS))
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        ours, expected = (
            zqba.bank(RASTERS, each, maps="gradient", precision="fp32").maps
            for each in (wrapped, net)
        )
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-3)
    assert [getattr(each, "training", None) for each in (wrapped, network)] == modes


def test_inspecting_a_network_keeps_no_activation_alive():
    alive = []

    def network(images):
        early = weakref.ref(features := images * 2)
        features = torch.cat([features, images], dim=1).relu()
        alive.append(early() is not None)
        return features.mean((2, 3))

    Target(network, RASTERS[0], Runtime())
    assert alive
    assert not any(alive)


def test_a_lazy_module_is_a_target_and_is_identified():
    network = nn.Sequential(nn.LazyConv2d(4, 3), nn.Flatten(), nn.LazyLinear(3))
    target = Target(network, RASTERS[0], Runtime())
    assert torch.equal(target.logits_of(RASTERS), network(INPUTS))
    assert target.identity == identity_of(network)


def test_a_target_that_exits_is_an_error(net):
    def quits_on_a_batch(images):
        return net(images) if len(images) == 1 else sys.exit(0)

    for network in (quits_on_a_batch, lambda images: sys.exit()):
        with pytest.raises(zqba.InputError, match=r"called sys\.exit"):
            zqba.check(RASTERS, network)


def test_a_thread_that_ends_first_leaves_eval_mode_to_the_other(net):
    network, seen = copy.deepcopy(net).train(), []
    target = Target(network, RASTERS[0], Runtime())
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def overlap(_module, _inputs):
        arrived, awaited = (second_in, first_out) if first_in.is_set() else (first_in, second_in)
        arrived.set()
        assert awaited.wait(30)
        seen.append((network.dropout.training, torch.backends.cudnn.deterministic))

    network.conv1.register_forward_pre_hook(overlap)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(target.logits_of, RASTERS)
        first.add_done_callback(lambda _: first_out.set())
        assert first_in.wait(30)
        results = pool.submit(target.logits_of, RASTERS).result(), first.result()
    assert seen == [(False, True)] * 2
    assert all(torch.equal(result, net(INPUTS)) for result in results)
    assert all(module.training for module in network.modules())
    assert not torch.backends.cudnn.deterministic


def identity_of(network):
    return Target(network, RASTERS[0], Runtime()).identity


class Cached(TinyNet):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__(classes=40)
        self.register_buffer("gain", torch.ones(1), persistent=False)
        self.register_buffer("unread", torch.empty(64), persistent=False)
        self.register_buffer("window", None, persistent=False)
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("unknown", torch.full((2,), torch.nan))
        self.shift = torch.zeros(40)

    def forward(self, images):
        if self.window is None or len(self.window) != images.shape[3]:
            self.window = torch.hann_window(images.shape[3])
        self.calls += 1
        return super().forward(images * self.window) * self.gain + self.shift


def cached_digest():
    return identity_of(Cached()).digest


@pytest.mark.parametrize("wrap", [lambda net: net, inside_a_function])
@pytest.mark.parametrize("name", ["head.bias", "norm2.running_var", "gain", "shift", "unknown"])
def test_any_changed_value_changes_the_digest(wrap, name):
    network = Cached()
    before = identity_of(wrap(network))
    owner, _, attribute = name.rpartition(".")
    getattr(network.get_submodule(owner), attribute).data[-1] = 1.0000002
    after = identity_of(wrap(network))
    assert not after.is_copy_of(before)
    assert after.matches(before)


def test_the_digest_does_not_depend_on_the_process_or_on_what_the_model_ran_before():
    used = Cached()
    used.eval()(INPUTS[..., :20])
    used.unread.normal_()
    used.norm1.num_batches_tracked += 7
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        assert child.submit(cached_digest).result() == identity_of(used.train()).digest


def dynamic(network):
    return quantization.quantize_dynamic(network, {nn.Linear})


@pytest.mark.parametrize(
    "convert",
    [
        dynamic,
        lambda network: torchscript.script(dynamic(network)),
        lambda network: torchscript.freeze(torchscript.script(dynamic(network))),
        WRAPPERS["trace"],
        WRAPPERS["frozen"],
        lambda network: network.bfloat16(),
    ],
)
def test_the_digest_covers_packed_frozen_and_rounded_weights(net, convert):
    changed = copy.deepcopy(net)
    changed.head.weight.data[2, 0] += 0.5
    digests = [identity_of(convert(copy.deepcopy(each))).digest for each in (net, net, changed)]
    assert digests[0] == digests[1] != digests[2]


def test_the_digest_covers_order_files_and_the_tensors_of_a_function():
    first, second, matrix = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1), torch.eye(3)
    networks = [
        lambda x: second(first(x)).mean((2, 3)),
        lambda x: first(second(x)).mean((2, 3)),
        lambda x: first(second(x)).mean((2, 3)) @ matrix,
        *(zqba.Model(lambda x: x.mean((2, 3)), source_digest=file) for file in "ab"),
    ]
    assert len({identity_of(network).digest for network in networks} - {None}) == len(networks)


def test_a_record_shows_a_change_to_the_last_outputs_of_an_opaque_function():
    def record(bias):
        def network(images):
            return np.r_[np.arange(39.0), bias] * images.numpy().mean((1, 2, 3))[:, None]

        return Target(network, RASTERS[0], Runtime()).record()

    assert record(1) == record(1) != record(2)


def test_a_record_without_a_digest_is_still_recognised(net):
    record = (target := Target(net, RASTERS[0], Runtime())).record()
    del record["digest"]
    assert Identity.from_record(record).is_copy_of(target.identity)


def test_numpy_numbers_are_settings_and_are_recorded_as_json(net):
    sides = np.array([24, 24], np.uint8)
    framing = zqba.Preprocessing(sides, np.int32(24), mean=np.float32(0), crop_rounds_down=np.True_)
    model = zqba.Model(lambda x: (x, net(x)), framing, offset=np.int8(-1), output=np.int64(1))
    record = json.loads(json.dumps(Target(model, RASTERS[0], Runtime()).record()))
    assert (record["offset"], record["output"], record["preprocessing"]["crop"]) == (-1, 1, 24)
    checked = zqba.check(RASTERS, model, labels=np.add(LABELS, 1), batch_size=np.int64(4))
    assert checked.targets[0].clean_accuracy == 1
    with pytest.raises(zqba.InputError, match="whole number"):
        zqba.Model(net, offset=0.5)
