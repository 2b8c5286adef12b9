import copy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import STORED, textured, write_class_folders
from torch import nn
from torchvision.models import vgg

import zqba
from zqba import InputError
from zqba.data import Stream, open_images
from zqba.evaluation.hardening.task import FOR_LARGE_INPUTS
from zqba.models.checkpoints import load_checkpoint
from zqba.models.identity import share_weights
from zqba.models.networks.spec import NetworkSpec
from zqba.models.rewrites import Rewriting
from zqba.training import muon
from zqba.training.augmentation import augment
from zqba.training.depthwise import convolve
from zqba.training.examples import number_classes, read_examples
from zqba.training.muon import Muon
from zqba.training.trainees import new_network
from zqba.training.trainer import Trainer

COLOURS = "blue", "green", "red"


def tinted(count, seed):
    random = np.random.default_rng(seed)
    names = [COLOURS[index % 3] for index in range(count)]
    tints = [np.uint8(60) * (np.arange(3) == 2 - COLOURS.index(name)) for name in names]
    return [textured(random, 32, 32, 15, 100) + tint for tint in tints], names


@pytest.fixture
def pets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_class_folders(tmp_path / "set/train", *tinted(90, seed=0))
    write_class_folders(tmp_path / "set/test", *tinted(30, seed=1))


def test_a_checkpoint_is_a_complete_model(pets, run_command):
    run_command("train set --network resnet9 --epochs 4 --batch-size 16 -o model.safetensors")
    checkpoint = load_checkpoint(Path("model.safetensors"))
    assert checkpoint.classes == list(COLOURS)
    training = checkpoint.training
    assert (training["training_images"], training["validation_images"]) == (81, 9)
    assert not training["mirror"]
    (result,) = zqba.evaluate(
        "set/test", "model.safetensors", attack="learned", controls=False
    ).results
    assert result.clean_accuracy >= 0.9
    logits = checkpoint.model().network(torch.rand(2, 3, 32, 32))
    assert logits.sum(dim=1).abs().max() < 1e-3


def test_a_stopped_training_goes_on_to_the_same_bytes(pets, tmp_path, stop_training_at):
    def train(output, epochs=2):
        zqba.train("set", "mobilenetv2", epochs=epochs, batch_size=40, mirror=True, output=output)

    caller_state = torch.get_rng_state()
    train("unbroken.safetensors")
    assert torch.equal(torch.get_rng_state(), caller_state)

    steps = stop_training_at(2, 5)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train("stopped.safetensors")
    with pytest.raises(InputError, match="differs in its epochs"):
        train("stopped.safetensors", epochs=3)
    train("stopped.safetensors")
    assert steps == [0, 1, 1, 2, 3, 3]
    unbroken, stopped = (tmp_path / f"{name}.safetensors" for name in ("unbroken", "stopped"))
    assert stopped.read_bytes() == unbroken.read_bytes()
    assert not list(tmp_path.glob("*.unfinished"))


def test_a_training_that_0_3_0_left_unfinished_goes_on(tmp_path, monkeypatch):
    """0.3.0 wrote the file after three of six steps, with this tiny network for a ResNet."""

    def build(spec, **_):
        stem = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten()
        return nn.Sequential(*stem, nn.Linear(4, spec.outputs))

    monkeypatch.setattr(NetworkSpec, "build", build)
    rasters = (np.arange(20 * 32 * 32 * 3) ** 2 % 251).astype(np.uint8).reshape(20, 32, 32, 3)
    options = {"labels": [0, 1] * 10, "epochs": 3, "precision": "fp32"}
    unbroken = zqba.train(rasters, "resnet18", **options)

    steps, take_step = [], Trainer.take_step
    monkeypatch.setattr(Trainer, "take_step", lambda t, n: steps.append(n) or take_step(t, n))
    state = shutil.copy(STORED / "training-0.3.safetensors.unfinished", tmp_path)
    resumed = zqba.train(rasters, "resnet18", output=Path(state).with_suffix(""), **options)
    assert steps == [3, 4, 5]
    assert resumed.training == unbroken.training
    # Batch norm hides the first bias from the loss, so rounding alone decides where Adam takes it.
    for name in ("0.weight", "1.weight", "4.weight", "4.bias"):
        torch.testing.assert_close(resumed.weights[name], unbroken.weights[name], atol=1e-4, rtol=0)


def test_the_best_epoch_is_kept_and_not_the_last(monkeypatch):
    seen, accuracies = [], iter([0.5, 0.9, 0.7])

    def validate(trainer):
        seen.append(trainer.state()[0]["network/features.0.0.weight"].clone())
        return next(accuracies)

    monkeypatch.setattr(Trainer, "_validate", validate)
    rasters, names = tinted(12, seed=0)
    kept = zqba.train(rasters, "mobilenetv2", labels=names, epochs=3).weights["features.0.0.weight"]
    assert [torch.equal(kept, weights) for weights in seen] == [False, True, False]


def test_copies_of_an_image_are_not_on_both_sides_of_the_split():
    rasters, names = tinted(60, seed=0)
    images = open_images(rasters * 2, names * 2)
    examples = read_examples(Stream(images), number_classes(images.classes()).outputs.get, np.copy)
    assert not set(examples.training % 60) & set(examples.validation % 60)
    assert set(examples.labels[examples.validation]) == {0, 1, 2}


def test_augmentation_shifts_and_mirrors_whole_pixels():
    pixels = torch.randint(256, (6, 3, 32, 32), dtype=torch.uint8)
    mirrored = np.arange(6) % 2 == 1
    augmented = augment(pixels, mirrored, (32, 32), 0, np.random.default_rng(0)).mul(255).round()
    for image, after, flip in zip(pixels, augmented, mirrored, strict=True):
        centre = (after.flip(2) if flip else after)[:, 2:30, 2:30]
        crops = (image[:, y : y + 28, x : x + 28] for y in range(5) for x in range(5))
        assert sum(torch.equal(crop.float(), centre) for crop in crops) == 1


@pytest.mark.parametrize("block_rows", [16, 4])
def test_a_muon_step_follows_the_orthogonal_factor_of_the_gradient(block_rows, monkeypatch):
    monkeypatch.setattr(muon, "LONGEST_SHORT_SIDE", block_rows)
    monkeypatch.setattr(muon, "BLOCK_ROWS", 4)
    torch.manual_seed(0)
    weight = torch.randn(16, 8, 3, 3).contiguous(memory_format=torch.channels_last)
    weight.grad = torch.randn_like(weight) * torch.logspace(0, -1, 16).view(-1, 1, 1, 1)
    before, optimiser = weight.clone(), Muon([weight], torch.float32)
    optimiser.param_groups[0]["lr"] = 0.01
    optimiser.step()
    left, _, right = torch.linalg.svd(weight.grad.reshape(-1, block_rows, 72), full_matrices=False)
    step = (before - weight).flatten()
    assert torch.cosine_similarity(step, (left @ right).flatten(), dim=0) > 0.96
    assert step.norm() / before.norm() == pytest.approx(0.01, rel=0.02)
    assert weight.norm() == pytest.approx(before.norm())


@pytest.mark.parametrize(
    ("size", "kernel", "stride", "groups"),
    [((1, 1), 3, 1, 6), ((2, 1), 5, 2, 6), ((4, 3), 5, 1, 6), ((4, 4), 3, 1, 6), ((2, 2), 3, 1, 1)],
)
def test_a_rewritten_convolution_and_its_gradients_are_torchs(size, kernel, stride, groups):
    torch.manual_seed(0)
    layer = nn.Conv2d(6, 12, kernel, stride, kernel // 2, groups=groups)
    features, found = torch.randn(5, 6, *size, requires_grad=True), []
    for rewrites in ({}, {"conv2d": convolve}):
        with Rewriting(rewrites):
            output = layer(features).relu_()
        pulls = torch.autograd.grad(output.square().sum(), [features, *layer.parameters()])
        found.append([output, *pulls])
    torch.testing.assert_close(*found)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cifar10:test --network resnet18", "spoil every test"),
        ("set --network alexnet", "Choose from"),
        ("set --network timm:no_such_network", "timm.list_pretrained"),
        ("set/train/red --network resnet18", "two classes"),
        ("set --network resnet9 --pretrained", "no pretrained weights"),
        ("set --network resnet18 --size 8", "--size"),
        ("set --network resnet18 --epochs 0", "at least 1"),
        ("set --network resnet18 -o set/train/red/002.png", "is not a checkpoint"),
    ],
)
def test_bad_input_is_refused_before_training(pets, run_command, arguments, message):
    assert message in run_command(f"train -o m.safetensors {arguments}", status=2).stderr


@pytest.mark.parametrize(
    "name", ["mobilenetv3_small_100.lamb_in1k", "deit_tiny_patch16_224.fb_in1k"]
)
def test_fine_tuning_starts_from_the_pretrained_weights(name, pets, run_command, pretrained):
    run_command(f"train set --network timm:{name} --size 64 --epochs 2 -o model.safetensors")
    model, stock = load_checkpoint(Path("model.safetensors")).model(), pretrained(f"timm:{name}")
    assert share_weights(model.network.parameters(), stock.network.parameters())
    assert (model.preprocessing.mean, model.preprocessing.crop) == (
        stock.preprocessing.mean,
        (64, 64),
    )
    run = zqba.evaluate("set/test", "model.safetensors", attack="learned", controls=False)
    assert run.results[0].clean_accuracy >= 0.9


def test_a_network_of_the_papers_can_start_from_pretrained_weights(pets, run_command, pretrained):
    run_command(
        "train set --network resnet18 --pretrained --epochs 1 --batch-size 40 -o model.safetensors"
    )
    checkpoint = load_checkpoint(Path("model.safetensors"))
    stock = pretrained(f"timm:{checkpoint.training['pretrained']}").network
    assert checkpoint.spec.small_stem
    assert share_weights(checkpoint.model().network.parameters(), stock.parameters())


def test_a_stopped_fine_tuning_does_not_go_on_as_a_training_from_scratch(pets, stop_training_at):
    stop_training_at(2)
    with pytest.raises(KeyboardInterrupt):
        zqba.train("set", "mobilenetv2", epochs=1, pretrained=True, output="model.safetensors")
    with pytest.raises(InputError, match="differs in its pretrained"):
        zqba.train("set", "mobilenetv2", epochs=1, output="model.safetensors")


def test_the_rival_of_a_hardening_on_photos_is_pretrained(pretrained):
    rival = new_network(NetworkSpec(FOR_LARGE_INPUTS.rival, 3), seed=0)
    assert torch.equal(rival.conv1.weight, pretrained(FOR_LARGE_INPUTS.rival).network.conv1.weight)


def test_vgg_trains_with_batch_norm_and_is_stored_without_it(pets, monkeypatch):
    def narrow_vgg(_name, num_classes):
        features = vgg.make_layers([8, "M", 8, "M", "M", "M", "M"])
        head = nn.Flatten(), nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, num_classes)
        return nn.Sequential(features, *head)

    def keep_answers(trainer):
        network = copy.deepcopy(trainer._network).eval()
        assert sum(hasattr(layer, "running_mean") for layer in network.modules()) == 3
        answers.append(network(inputs).softmax(dim=1))
        return 1.0

    inputs, answers = torch.randn(4, 3, 32, 32), []
    monkeypatch.setattr("torchvision.models.get_model", narrow_vgg)
    monkeypatch.setattr(Trainer, "_validate", keep_answers)
    stored = zqba.train("set", "vgg19", epochs=2).model().network
    torch.testing.assert_close(stored(inputs).softmax(dim=1), answers[-1])
