import random

import numpy as np
import pytest
import torch
from art.attacks.evasion import SquareAttack, ZooAttack
from art.estimators.classification import PyTorchClassifier
from support import as_inputs, lower_ssim
from torch import nn

import zqba
from zqba.attacks.config import AttackConfig
from zqba.attacks.oracle import Oracle
from zqba.attacks.square import square_side
from zqba.attacks.zoo import slopes
from zqba.budget import Budget

NO_FLOOR = {"min_ssim": 0, "controls": False, "checks": False}


class Witness(nn.Module):
    """Keeps every image that the network is shown."""

    def __init__(self, network):
        super().__init__()
        self.network, self.seen = network, []

    def forward(self, inputs):
        self.seen += inputs.detach().mul(255).round().permute(0, 2, 3, 1).unbind()
        return self.network(inputs)


def in_art(network):
    return PyTorchClassifier(network, nn.CrossEntropyLoss(), (3, 24, 24), 3, clip_values=(0, 1))


def queries_seen(network, rasters, labels, **options):
    """The run, and the images shown to the target beyond those of a zero-query run."""
    quiet, asked = Witness(network), Witness(network)
    zqba.evaluate(rasters, quiet, labels=labels, attack="noise", **NO_FLOOR)
    run = zqba.evaluate(rasters, asked, labels=labels, **NO_FLOOR | options)
    return run, [image.numpy() for image in asked.seen[len(quiet.seen) - len(rasters) :]][
        : -len(rasters)
    ]


@pytest.mark.parametrize("attack", ["square", "zoo"])
@pytest.mark.parametrize("cap", [1, 2, 3, 40, 300])
def test_reported_queries_are_those_that_reach_the_target(net, data, attack, cap):
    run, seen = queries_seen(net, data[0][:3], data[1][:3], attack=attack, queries=cap, max_linf=1)
    assert run.results[0].queries == len(seen)
    assert cap - 2 <= max(run.rows["queries"].to_pylist()) <= cap


def test_square_starts_with_stripes_and_then_changes_one_square(net, data):
    clean = data[0][0]
    _, (first, second) = queries_seen(net, [clean], [0], attack="square", queries=2, max_linf=1)
    assert set(np.unique(first - clean)) == {-1, 1}
    assert not np.diff(first - clean, axis=0).any()
    rows, columns = np.nonzero((second != first).any(axis=2))
    assert np.ptp(rows) + 1 == 5 >= np.ptp(columns) + 1


def test_squares_shrink_on_arts_schedule(net):
    theirs = SquareAttack(in_art(net), max_iter=1000, p_init=0.05)
    for step in (0, 1, 2, 5, 6, 21, 50, 51, 101, 201, 401, 601, 801, 999):
        expected = round((theirs._get_percentage_of_elements(step) * 224**2) ** 0.5)
        assert square_side(step, 1000, (224, 224)) == expected


@pytest.fixture(scope="module")
def linear(data):
    """A network whose margins are small enough for a short search, with its own predictions."""
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 24 * 24, 3)).requires_grad_(False)
    network[1].bias -= network(as_inputs(data[0])).mean(dim=0)
    return network, network(as_inputs(data[0])).argmax(dim=1).numpy()


def accuracy(network, inputs, labels):
    return (network(torch.as_tensor(inputs)).argmax(dim=1).numpy() == labels).mean()


def test_square_is_as_strong_as_arts(linear, data):
    (network, labels), rasters = linear, data[0]
    np.random.seed(0)
    random.seed(0)
    attack = SquareAttack(in_art(network), max_iter=100, eps=2 / 255, p_init=0.05, verbose=False)
    theirs = accuracy(network, attack.generate(as_inputs(rasters).numpy()), labels)
    options = {"attack": "square", "queries": 101, "max_linf": 2, **NO_FLOOR}
    (ours,) = zqba.evaluate(rasters, network, labels=labels, **options).results
    assert 0.1 < theirs < 0.8
    assert ours.accuracy == pytest.approx(theirs, abs=0.12)


def test_zoo_cannot_move_with_one_query(net, data):
    (result,) = zqba.evaluate(data[0], net, attack="zoo", queries=1, controls=False).results
    assert (result.linf_max, result.accuracy) == (0, 1)


def test_zoo_measures_the_true_gradient(net, data):
    inputs = as_inputs(data[0][:1]).requires_grad_()
    logits = net(inputs)[0]
    (gradient,) = torch.autograd.grad(logits[0] - logits[1:].max(), inputs)
    config, values = AttackConfig(Budget(), queries=400), np.arange(200) * 8
    oracle = Oracle(lambda rasters: net(as_inputs(rasters)).detach(), torch.tensor([0]), config)
    found = slopes(oracle, 0, inputs[0].mul(255).round().byte(), values)
    assert found == pytest.approx(
        gradient.flatten()[values].numpy() / 255, abs=float(found.max()) / 5
    )
    assert np.corrcoef(found, gradient.flatten()[values])[0, 1] > 0.99
    with pytest.raises(RuntimeError, match="more than its 400"):
        oracle.margins(np.zeros(1, int), inputs.byte())


def test_zoo_is_as_strong_as_arts_for_as_many_queries(linear, data):
    network, rasters, labels, steps = linear[0], data[0][:16], linear[1][:16], 4
    np.random.seed(0)
    witness = Witness(network)
    settings = {"learning_rate": 6 / 255, "initial_const": 1e3, "use_resize": False}
    settings |= {"use_importance": False, "abort_early": False, "verbose": False}
    clean = as_inputs(rasters).numpy()
    attacked = ZooAttack(in_art(witness), max_iter=steps, **settings).generate(clean)
    theirs = accuracy(network, attacked.clip(clean - 6 / 255, clean + 6 / 255), labels)
    assert len(witness.seen) >= 257 * steps * len(rasters)
    options = {"attack": "zoo", "queries": 257 * steps, "max_linf": 6, **NO_FLOOR}
    (ours,) = zqba.evaluate(rasters, network, labels=labels, **options).results
    assert ours.accuracy <= theirs < 0.9


@pytest.mark.parametrize(("attack", "cap"), [("square", 12), ("zoo", 520)])
def test_the_budget_holds_and_neighbours_change_nothing(net, data, attack, cap):
    def rows(count):
        options = {"attack": attack, "queries": cap, "controls": False, "checks": False}
        return zqba.evaluate(data[0][:count], net, labels=data[1][:count], **options).rows

    alone, together = rows(1), rows(4)
    assert min(together["ssim"].to_pylist()) >= 0.95
    assert 0 < max(together["linf"].to_pylist()) <= 16
    for column in ("queries", "prediction", "psnr"):
        assert alone[column][0] == together[column][0]


def test_every_query_of_square_is_within_the_budget(net, data):
    _, seen = queries_seen(net, data[0][:1], [0], attack="square", queries=5, min_ssim=0.99)
    assert len(seen) == 5
    assert all(0.99 <= lower_ssim(data[0][0], image.astype(np.uint8)) < 0.991 for image in seen)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate images --target models.py:target --attack square", "--queries N"),
        ("evaluate images --target models.py:target --queries 5", "Add --attack"),
        ("perturb images --attack zoo", "zqba evaluate"),
    ],
)
def test_queries_and_query_attacks_need_each_other(project, run_command, command, message):
    assert message in run_command(f"{command} -o out", status=2).stderr


@pytest.mark.parametrize("attack", ["square", "zoo"])
def test_an_image_that_is_already_wrong_is_left_alone(net, data, attack):
    run = zqba.evaluate(data[0][:2], net, labels=[2, 1], attack=attack, queries=3, **NO_FLOOR)
    assert run.rows["queries"].to_pylist()[0] == run.rows["linf"].to_pylist()[0] == 0
    assert run.results[0].queries > 0
