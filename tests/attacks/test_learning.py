import numpy as np
import PIL.Image
import pytest
import torch
from support import (
    TinyNet,
    as_inputs,
    grainy_rasters,
    largest_change,
    lower_ssim,
    textured,
    with_weights_of,
)
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import zqba
from zqba.attacks.banks.descriptors import image_descriptors
from zqba.attacks.banks.storage import shipped_bank
from zqba.budget import Budget, Proposal
from zqba.budget.projection import FIRST_STRENGTH, Projection
from zqba.budget.shaping import shaping
from zqba.budget.ssim import differentiable_ssim
from zqba.core.images import Batch, Label, stack
from zqba.models.rewrites import Rewriting
from zqba.models.surrogates.softening import BRANCH_DAMPING, softened_gradients


@pytest.fixture(scope="module")
def lessons():
    return grainy_rasters(180, seed=5)


@pytest.fixture(scope="module")
def class_bank(net, lessons):
    return zqba.bank(lessons[0], net, labels=lessons[1], maps="learned", steps=40)


def success(data, target, **options):
    run = zqba.evaluate(data[0], target, labels=data[1], **options)
    return {result.attack: result.success_rate for result in run.results}


def test_shaping_moves_more_at_the_same_ssim():
    random = np.random.default_rng(0)
    batch = Batch([], stack([textured(random, 48, 48, contrast=20)]))
    noise = torch.from_numpy(random.standard_normal((1, 3, 48, 48), np.float32))
    plain, shaped = (
        (Budget().fit(batch, Proposal(d)) - batch.pixels.float()).square().mean()
        for d in (noise, noise * shaping(batch.pixels))
    )
    assert shaped > 1.5 * plain


def test_the_relaxed_fit_lands_on_the_budget_and_its_gradient_stays_there():
    random = np.random.default_rng(0)
    clean = stack([textured(random, 32, 32, contrast=20)])
    projection = Projection(Budget(), clean, torch.device("cpu"))
    direction = torch.from_numpy(random.standard_normal((1, 3, 32, 32), np.float32))
    direction.requires_grad_()
    strength = torch.full((1, 1, 1, 1), FIRST_STRENGTH)
    for _ in range(2):
        strength = projection.closer_strength(direction, strength)
    ssim = differentiable_ssim(clean, clean + projection.fitted_change(direction, strength))
    assert ssim.item() == pytest.approx(0.95, abs=5e-4)
    (held,) = torch.autograd.grad(ssim, direction)
    unfitted = differentiable_ssim(clean, clean + strength * direction)
    (free,) = torch.autograd.grad(unfitted, direction)
    assert held.norm() < 0.1 * free.norm()


@pytest.mark.parametrize("branch_first", [True, False])
def test_softening_damps_the_branch_and_not_the_skip(branch_first):
    leaf = torch.ones(1, 4, requires_grad=True)
    with Rewriting(softened_gradients()):
        skip = leaf * 1
        branch = skip * 2 * 5
        total = branch + skip if branch_first else skip + branch
    total.sum().backward()
    assert leaf.grad[0, 0] == pytest.approx(1 + 10 * BRANCH_DAMPING)


@pytest.mark.parametrize("relu", [F.relu, torch.relu_, nn.ReLU(inplace=True)])
def test_softening_keeps_relus_values_and_lets_gradient_through_near_zero(relu):
    leaf = torch.tensor([[-2.0, -0.01, 0.01, 2.0]], requires_grad=True)
    with Rewriting(softened_gradients()):
        activated = relu(leaf * 1)
    activated.sum().backward()
    assert torch.equal(activated, leaf.relu())
    assert leaf.grad[0].tolist() == pytest.approx([0, 0.5, 0.5, 1], abs=0.02)


def test_learned_and_refined_beat_the_controls_on_another_model(net, other_net, data, class_bank):
    rates = success(data, other_net, bank=class_bank, surrogate=net, steps=3)
    assert list(rates) == ["refined", "learned", "noise", "checkerboard"]
    control = max(rates["noise"], rates["checkerboard"])
    assert min(rates["refined"], rates["learned"]) > control + 0.2


def test_refining_rescues_a_bank_made_for_other_images(net, other_net, data):
    rates = success(data, other_net, surrogate=net, controls=False)
    assert rates["refined"] > rates["learned"] + 0.3


def test_the_bank_has_class_patterns_only_where_classes_are_large(net, lessons, class_bank):
    assert class_bank.labels == [*(Label(index=i) for i in range(3)), None, None, None]
    few = zqba.bank(lessons[0][:30], net, labels=lessons[1][:30], maps="learned", steps=2)
    assert (few.labels, few.keys) == ([None], None)


def test_an_image_gets_its_labels_pattern_and_another_without_one(data, class_bank):
    for label in (0, 1, 2, 7, None):
        (image,) = zqba.perturb(data[0][:1], labels=[label], bank=class_bank).images
        change = (image.pixels.astype(float) - data[0][0]).transpose(2, 0, 1).ravel()
        closest = np.argmax([np.corrcoef(change, m.ravel())[0, 1] for m in class_bank.maps])
        assert closest == label if label in (0, 1, 2) else closest >= 3


def test_a_learned_bank_comes_back_whole(tmp_path, data, class_bank):
    zqba.save_bank(class_bank, tmp_path / "bank")
    made, loaded = (zqba.perturb(data[0], bank=bank) for bank in (class_bank, tmp_path / "bank"))
    assert loaded.attack == "learned"
    assert np.array_equal([i.pixels for i in made.images], [i.pixels for i in loaded.images])


def test_learning_repeats_on_mixed_sizes_and_several_surrogates(net, other_net):
    random = np.random.default_rng(0)
    rasters = [textured(random, *size) for size in [(60, 80), (90, 50), (64, 64)]]
    first, second, alone = (
        zqba.bank(rasters, surrogates, maps="learned", steps=4)
        for surrogates in ([net, other_net], [net, other_net], net)
    )
    assert (first.maps.shape, first.scale, len(first.identities)) == ((1, 3, 44, 44), 60, 2)
    assert torch.equal(first.maps, second.maps)
    assert not torch.equal(first.maps, alone.maps)


def test_learned_runs_no_model_and_needs_no_download(monkeypatch, data):
    monkeypatch.setattr(nn.Module, "__call__", None)
    monkeypatch.setattr("socket.socket", None)
    assert zqba.perturb(data[0]).attack == "learned"


@pytest.mark.parametrize("labelled", [True, False])
def test_refined_spends_one_pass_a_step(net, data, labelled):
    def passes(images, **options):
        seen = []
        counted = with_weights_of(net, TinyNet())
        counted.register_forward_pre_hook(
            lambda _, inputs: seen.append(len(inputs[0]) * inputs[0].requires_grad)
        )
        labels = data[1][:images] if labelled else None
        zqba.perturb(data[0][:images], surrogate=counted, labels=labels, progress=False, **options)
        return sum(seen)

    assert passes(48) - passes(24) == 24 * 10
    assert passes(48, steps=3) - passes(24, steps=3) == 24 * 3


def test_refined_ignores_labels_that_are_not_the_surrogates(net, data):
    wrong = [(label + 1) % 3 for label in data[1]]
    done = zqba.perturb(data[0], surrogate=net, labels=wrong)
    predictions = net(as_inputs([image.pixels for image in done.images])).argmax(1)
    assert np.mean(predictions.numpy() != data[1]) > 0.8


def test_refined_makes_the_same_choices_in_any_batch(net, data, monkeypatch):
    def attacked():
        done = zqba.perturb(data[0][:6], surrogate=net, precision="fp32", steps=3)
        return np.array([image.pixels for image in done.images], int)

    together = attacked()
    monkeypatch.setattr("zqba.data.streaming.CHUNK_IMAGES", 1)
    assert np.mean(attacked() != together) < 0.01


@pytest.mark.parametrize("attack", ["learned", "refined", "noise"])
def test_a_large_photo_keeps_its_size_and_the_budget_at_both_scales(net, attack):
    small = textured(np.random.default_rng(0), 256, 320, contrast=15)
    large = np.asarray(PIL.Image.fromarray(small).resize((800, 640)))
    on_small, on_large = (
        zqba.perturb([raster], attack=attack, surrogate=net, steps=2).images[0].pixels
        for raster in (small, large)
    )
    clean, shrunk = (
        np.asarray(PIL.Image.fromarray(r).resize((320, 256))) for r in (large, on_large)
    )
    assert 0.95 <= min(lower_ssim(large, on_large), lower_ssim(clean, shrunk)) < 0.955
    assert max(largest_change(large, on_large), largest_change(clean, shrunk)) <= 16
    if attack != "refined":
        changes = (shrunk.astype(int) - clean).ravel(), (on_small.astype(int) - small).ravel()
        assert np.corrcoef(*changes)[0, 1] > 0.85


@pytest.mark.parametrize("size", [(11, 11), (11, 300), (257, 259)])
@pytest.mark.parametrize("level", [0, 255])
def test_flat_and_oddly_shaped_images_stay_within_the_budget(net, class_bank, size, level):
    flat = np.full((*size, 3), level, np.uint8)
    for options in ({}, {"bank": class_bank}, {"surrogate": net, "steps": 2}):
        (image,) = zqba.perturb([flat], **options).images
        assert lower_ssim(flat, image.pixels) >= 0.95
        assert image.linf > 0


def test_the_papers_attack_never_runs_alone_by_default(net, other_net, data, guided_bank):
    rates = success(data, other_net, bank=guided_bank, surrogate=net, steps=1, controls=False)
    assert list(rates) == ["refined", "learned", "zqba"]


def test_a_bank_of_the_wrong_kind_is_refused(data, guided_bank, class_bank):
    for attack, bank in (("learned", guided_bank), ("zqba", class_bank)):
        with pytest.raises(zqba.InputError, match="which are for --attack"):
            zqba.perturb(data[0], attack=attack, bank=bank)


def test_the_shipped_banks_name_their_sources():
    names = [[s["name"] for s in shipped_bank(side).provenance["surrogates"]] for side in (256, 32)]
    photo_surrogates = ["timm:resnet18.a1_in1k", "timm:convnext_atto.d2_in1k"]
    assert names == [photo_surrogates, ["CIFAR-10 ResNet-9"]]


def test_the_shipped_bank_beats_the_controls_on_a_model_that_it_never_met(shared, pretrained):
    run = zqba.evaluate(
        shared / "photos/fit",
        pretrained("timm:mobilenetv2_100.ra_in1k"),
        attack="learned",
        limit=40,
    )
    learned, *controls = (result.success_rate for result in run.results)
    assert learned > max(controls) + 0.1


def test_a_surrogate_that_rounds_its_input_is_refused(net, data):
    def rounding(images):
        return net((images * 255).round() / 255)

    with pytest.raises(zqba.InputError, match="zero or not finite"):
        zqba.perturb(data[0], surrogate=rounding)
    with pytest.raises(zqba.InputError, match="zero or not finite"):
        zqba.bank(data[0], rounding, maps="learned")


def test_a_checkpointed_surrogate_refines(net, data):
    def checkpointed(images):
        return checkpoint(net, images, use_reentrant=False)

    assert success(data, net, surrogate=checkpointed, controls=False)["refined"] > 0.8


def test_left_and_right_may_matter_to_the_model():
    def brighter_half(images):
        return 400 * torch.stack([half.mean((1, 2, 3)) for half in images.chunk(2, dim=3)], dim=1)

    random = np.random.default_rng(0)
    rasters = [textured(random, 32, 32, contrast=10) for _ in range(20)]
    run = zqba.evaluate(rasters, brighter_half, surrogate=brighter_half, controls=False)
    assert run.results[0].success_rate > 0.8


def test_the_summary_of_an_image_is_the_one_that_stored_keys_were_fitted_to():
    random = np.random.default_rng(0)
    pixels = stack([textured(random, 32, 32) for _ in range(3)])
    grey = pixels.double().mean(dim=1, keepdim=True)
    offsets = (0, 1), (1, 0), (1, 1), (1, -1), (0, 2), (2, 0)
    edges = [(grey - grey.roll(offset, (2, 3))).abs().sqrt() for offset in offsets]
    cells = torch.nn.functional.avg_pool2d(torch.cat([pixels / 25, *edges], dim=1), 8)
    assert torch.allclose(image_descriptors(pixels)[:, :-1], cells.flatten(1), atol=1e-4)
