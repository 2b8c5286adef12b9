"""`--surrogate auto`, and surrogates whose outputs are not the user's classes."""

import json
import os
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from ray import cloudpickle
from sklearn.linear_model import Ridge
from support import TinyNet, as_inputs, grainy_rasters, lower_ssim, textured, with_weights_of
from torch import nn
from torch.nn import functional as F

import zqba
from zqba.data import open_images
from zqba.models.rewrites import Rewriting
from zqba.models.runtime import Runtime
from zqba.models.surrogates.heads import RIDGE, fit_head
from zqba.models.surrogates.softening import ATTENTION_DAMPING, softened_gradients
from zqba.models.surrogates.surrogate import Surrogate
from zqba.training.surrogates import Ensemble
from zqba.training.surrogates.backbones import BACKBONES, DINOV2, load_backbone
from zqba.training.surrogates.fitting import cross_validate

NAMES = "red", "green", "blue"


def named(labels):
    return [NAMES[label] for label in labels]


def attacked(rasters, **options):
    return np.array([i.pixels for i in zqba.perturb(rasters, attack="refined", **options).images])


@pytest.fixture(scope="module")
def target(other_net):
    return zqba.Model(other_net, classes=NAMES)


@pytest.fixture(scope="module")
def foreign(net):
    """It has good features for these images, under a classifier for seven other classes."""
    torch.manual_seed(0)
    network = with_weights_of(net, TinyNet())
    network.head = nn.Linear(64, 7)
    return network


@pytest.mark.parametrize("width", [20, 90])
def test_a_head_is_ridge_regression_in_which_every_class_weighs_the_same(width):
    random = np.random.default_rng(0)
    classes = np.repeat([0, 1, 2], [40, 5, 9])
    features = random.standard_normal((54, width)) * 7 + 3 + classes[:, None]
    shares = 1 / np.bincount(classes)[classes] / 3
    spread = shares @ np.square(features - shares @ features).sum(axis=1)
    reference = Ridge(RIDGE * spread).fit(features, np.eye(3)[classes] - 1 / 3, shares)
    expected = reference.predict(features)
    lead = shares @ expected[np.arange(54), classes]
    tensor = torch.from_numpy(features).float()
    assert np.allclose(fit_head(tensor, torch.tensor(classes))(tensor), expected / lead, atol=1e-4)


def test_held_out_accuracy_is_chance_on_features_that_a_head_can_memorise():
    torch.manual_seed(0)
    features, classes = torch.randn(200, 500), torch.arange(200) % 4
    assert (fit_head(features, classes)(features).argmax(1) == classes).all()
    assert cross_validate("noise", features, classes).accuracy < 0.35


def test_softened_attention_keeps_its_values_and_damps_only_its_weights():
    torch.manual_seed(0)
    inputs = [torch.randn(2, 3, 5, 4, requires_grad=True) for _ in range(3)]
    exact = F.scaled_dot_product_attention(*inputs)
    with Rewriting(softened_gradients()):
        softened = F.scaled_dot_product_attention(*inputs)
    torch.testing.assert_close(softened, exact)
    ours, theirs = (torch.autograd.grad(out.square().sum(), inputs) for out in (softened, exact))
    for found, expected, share in zip(ours, theirs, [ATTENTION_DAMPING] * 2 + [1], strict=True):
        torch.testing.assert_close(found, share * expected)


def test_a_named_surrogate_with_other_classes_is_fitted(foreign, target, data):
    options = {"labels": named(data[1]), "controls": False}
    run = zqba.evaluate(data[0], target, surrogate=foreign, **options)
    (fit,) = run.surrogate_fits
    assert (fit.method, fit.images, fit.classes) == ("head", 48, 3)
    assert fit.accuracy > 0.9
    refined, learned = (result.success_rate for result in run.results)
    assert refined > max(learned + 0.3, 0.8)


def test_a_named_surrogate_with_these_classes_keeps_its_outputs(net, other_net, data):
    run = zqba.evaluate(data[0], other_net, labels=data[1], surrogate=net, steps=1)
    (fit,) = run.surrogate_fits
    predictions = net(as_inputs(data[0])).argmax(1).numpy()
    assert (fit.method, fit.accuracy) == ("own", pytest.approx(np.mean(predictions == data[1])))


def test_a_backbone_without_a_classifier_is_attacked_by_its_features(net, other_net, data):
    backbone = with_weights_of(net, TinyNet())
    backbone.head = nn.Identity()
    run = zqba.evaluate(data[0], other_net, surrogate=backbone, controls=False)
    refined, learned = (result.success_rate for result in run.results)
    assert refined > learned + 0.15


def test_labels_that_the_surrogates_cannot_learn_are_called_out(foreign, other_net, data, tmp_path):
    shuffled = np.random.default_rng(0).permutation(data[1])
    options = {"labels": shuffled, "surrogate": foreign, "steps": 1, "checks": False}
    with pytest.warns(zqba.SetupWarning, match="too poorly for a low success rate"):
        zqba.evaluate(data[0], other_net, output=tmp_path, **options)
    assert "too poorly for a low success rate" in (tmp_path / "report.html").read_text()


def test_copies_of_an_image_do_not_flatter_the_fit(foreign, other_net, data):
    shuffled = np.random.default_rng(0).permutation(data[1][:12]).tolist()
    options = {"surrogate": foreign, "steps": 1, "checks": False, "controls": False}
    with pytest.warns(zqba.SetupWarning, match="too poorly"):
        run = zqba.evaluate(data[0][:12] * 5, other_net, labels=shuffled * 5, **options)
    assert run.surrogate_fits[0].images == 12


@pytest.mark.parametrize("counts", [(5, 5, 5), (60, 5, 2), (9, 9, 1)])
def test_few_and_unbalanced_images_give_a_good_fit(foreign, target, counts):
    rasters, labels = grainy_rasters(180, seed=3)
    chosen = [3 * turn + label for label, count in enumerate(counts) for turn in range(count)]
    options = {"labels": named(labels[i] for i in chosen), "surrogate": foreign, "controls": False}
    with warnings.catch_warnings(action="error", category=zqba.SetupWarning):
        run = zqba.evaluate([rasters[i] for i in chosen], target, checks=False, **options)
    assert run.surrogate_fits[0].is_good
    assert run.results[0].success_rate > 0.7


@pytest.mark.parametrize("labels", [["red"], ["red"] * 4, ["red", "green", "blue"]])
def test_too_few_classes_or_images_still_run_and_say_so(foreign, data, labels):
    with pytest.warns(zqba.SetupWarning, match="too few labelled images"):
        images = attacked(data[0][: len(labels)], labels=labels, surrogate=foreign)
    assert 0.95 <= lower_ssim(data[0][0], images[0]) < 0.955


def test_a_surrogate_keeps_its_classes_when_the_images_have_only_some(net, other_net, data):
    rasters, labels = zip(*(pair for pair in zip(*data, strict=True) if pair[1] != 1), strict=True)
    run = zqba.evaluate(list(rasters), other_net, labels=labels, surrogate=net, controls=False)
    assert run.surrogate_fits[0].method == "own"
    assert run.results[0].success_rate > 0.85


def test_a_perfect_surrogate_is_not_doubted_on_images_of_one_class(net, other_net, data):
    options = {"labels": [0] * 16, "surrogate": net, "steps": 1, "checks": False}
    assert not zqba.evaluate(data[0][::3], other_net, **options).doubts


def test_spellings_of_one_class_are_not_fitted_as_rivals(foreign, target, data):
    labels = [name.upper() if i % 2 else name for i, name in enumerate(named(data[1]))]
    (fit,) = zqba.evaluate(
        data[0], target, labels=labels, surrogate=foreign, steps=1
    ).surrogate_fits
    assert (fit.classes, fit.is_good) == (3, True)


def test_features_come_from_the_layer_that_makes_the_logits(net, data, monkeypatch):
    class Unusual(nn.Module):
        """Its classifier stays in float32, and is followed by another that only training uses."""

        def __init__(self):
            super().__init__()
            self.body, self.auxiliary = with_weights_of(net, TinyNet()), nn.Linear(3, 3)
            self.head, self.body.head = self.body.head, nn.Identity()

        def forward(self, images):
            features = self.body(images)
            with torch.autocast("cpu", enabled=False):
                logits = self.head(features.float())
            return logits / 2, self.auxiliary(images.mean((2, 3)))

    monkeypatch.setattr("zqba.models.surrogates.surrogate.bfloat16_pays", lambda *_, **__: True)
    torch.manual_seed(0)
    network, inputs = Unusual().eval(), as_inputs(data[0])
    features = Surrogate(network, data[0][0], Runtime()).activations(inputs).features
    assert F.cosine_similarity(features, network.body(inputs)).min() > 0.99


def test_naming_the_largest_class_is_no_good_fit(foreign, monkeypatch):
    monkeypatch.setattr("zqba.training.surrogates.BACKBONES", [None])
    monkeypatch.setattr("zqba.training.surrogates.load_backbone", lambda *_, **__: foreign)
    monkeypatch.setattr("zqba.training.surrogates.can_train", lambda _: False)
    rasters, _ = grainy_rasters(200, seed=5)
    labels = ["rare" if index % 10 == 0 else "usual" for index in range(200)]
    with pytest.warns(zqba.SetupWarning, match="too poorly"):
        attacked(rasters, labels=labels, limit=1, steps=1)


def test_a_limit_does_not_weaken_the_surrogates(foreign, data):
    options = {"labels": named(data[1]), "surrogate": foreign, "precision": "fp32", "steps": 2}
    few, all_of_them = attacked(data[0], limit=3, **options), attacked(data[0], **options)
    assert np.mean(few != all_of_them[:3]) < 0.01


def test_images_and_classes_beyond_the_fitted_sample_are_attacked_too(
    foreign, target, data, monkeypatch
):
    monkeypatch.setattr("zqba.training.surrogates.sample.MOST_IMAGES", 2)
    with pytest.warns(zqba.SetupWarning, match="too few labelled images"):
        run = zqba.evaluate(data[0], target, labels=named(data[1]), surrogate=foreign)
    assert run.results[0].success_rate > run.results[1].success_rate + 0.2


def test_a_fitted_ensemble_is_not_fitted_again_in_another_process(foreign, data, monkeypatch):
    ensemble = Ensemble([foreign], open_images(data[0], named(data[1])), Runtime())
    (here,) = ensemble.load().values()
    monkeypatch.setattr("zqba.training.surrogates.FitSample", None)
    (there,) = pickle.loads(cloudpickle.dumps(ensemble)).load().values()
    assert torch.equal(here.head.weight, there.head.weight)


def test_the_default_runs_refined_and_the_target_has_no_say_in_its_images(net, target, data):
    options = {"labels": named(data[1]), "limit": 6, "steps": 1, "checks": False}
    shown = []

    def watched(images):
        shown.extend(image.permute(1, 2, 0).mul(255).round().byte().numpy() for image in images)
        return net(images).flip(1)

    run = zqba.evaluate(data[0], zqba.Model(watched, classes=NAMES), **options)
    assert run.worst_case[0].attacks == ("refined", "learned", "noise", "checkerboard")
    assert [fit.surrogate for fit in run.surrogate_fits] == [b.name for b in BACKBONES]
    for image in attacked(data[0], labels=options["labels"], limit=6, steps=1):
        assert any(np.array_equal(image, seen) for seen in shown)


def test_the_default_says_how_long_it_will_take(project, run_command):
    result = run_command("evaluate images --target models.py:target --limit 3 -o run")
    before, _ = result.stderr.split("Evaluating", 1)
    assert "will take about" in before
    assert "--limit" in before
    assert "images that they were not fitted to: DINOv2-S" in result.stdout
    (attack, *_) = json.loads((project / "run/summary.json").read_text())["settings"]["attacks"]
    assert attack["steps"] * len(attack["surrogates"]) <= 30


def test_without_the_backbones_it_stops_and_says_how_to_supply_them(project, tmp_path):
    environment = {**os.environ, "HF_HUB_CACHE": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = ["-m", "zqba", "evaluate", "images", "--target", "models.py:target", "-o", "run"]
    done = subprocess.run([sys.executable, *command], env=environment, capture_output=True)
    assert done.returncode == 2
    assert all(backbone.repository in done.stderr.decode() for backbone in BACKBONES)
    assert not (project / "run").exists()


@pytest.mark.parametrize("labelled", [True, False])
def test_thumbnails_also_get_a_network_from_scratch_and_no_random_state_moves(
    target, labelled, monkeypatch
):
    monkeypatch.setattr("zqba.training.surrogates.BACKBONES", BACKBONES[-1:])
    rasters, labels = grainy_rasters(120, seed=4)
    state = torch.get_rng_state()
    options = {"labels": named(labels), "use_labels": labelled, "controls": False}
    run = zqba.evaluate(rasters, target, limit=12 if labelled else 3, **options)
    assert torch.equal(state, torch.get_rng_state())
    *_, scratch = run.surrogate_fits
    assert scratch.surrogate == "ResNet-9"
    assert scratch.is_good == labelled
    # The classes differ by a faint grain, which clusters cannot find and the run must not hide.
    assert (run.results[0].success_rate > 0.8) or not labelled
    assert ("a low success rate means little" in run._repr_html_()) != labelled


@pytest.mark.parametrize("shape", [(70, 200), (300, 64)])
def test_one_grey_image_of_any_shape_is_attacked_within_the_budget(shape):
    grey = textured(np.random.default_rng(0), *shape)[..., :1].repeat(3, axis=2)
    (image,) = attacked([grey], steps=1)
    assert 0.95 <= lower_ssim(grey, image) < 0.955


def test_dinov2_in_timms_network_gives_the_features_that_transformers_does():
    from transformers import AutoModel

    (backbone,) = (each for each in BACKBONES if each.repository == DINOV2)
    model, raster = load_backbone(backbone, for_thumbnails=False), np.zeros((224, 224, 3), np.uint8)
    inputs = as_inputs([textured(np.random.default_rng(0), 224, 224)])
    with torch.no_grad():
        ours = Surrogate(model, raster, Runtime(precision="fp32")).activations(inputs).features
        theirs = AutoModel.from_pretrained(DINOV2)(model.preprocessing.normalise(inputs))
    # The two libraries resample the position embedding with different filters.
    assert F.cosine_similarity(ours, theirs.pooler_output) > 0.95


def test_the_default_fools_a_model_of_another_family_on_its_users_own_classes(shared, pretrained):
    folder, model = shared / "clothing/train", pretrained("timm:mobilenetv2_100.ra_in1k")
    pictures = list(zqba.data.readable_pictures(open_images(folder, limit=200)))
    classes = sorted({picture.label.name for picture in pictures})
    truths = torch.tensor([classes.index(picture.label.name) for picture in pictures])
    surrogate = Surrogate(model, pictures[0].raster, Runtime())
    with torch.no_grad():
        found = surrogate.map(
            lambda x: surrogate.activations(x).features, [p.raster for p in pictures]
        )
    head = fit_head(torch.stack(found), truths)

    def fine_tuned(images):
        return head(model.network.forward_head(model.network.forward_features(images), True))

    few = pictures[::4]  # Five of each class.
    run = zqba.evaluate(
        [picture.raster for picture in few],
        zqba.Model(fine_tuned, model.preprocessing, classes),
        labels=[picture.label.name for picture in few],
        limit=8,
        controls=False,
    )
    refined, learned = (result.success_rate for result in run.results)
    assert refined > max(0.8, learned + 0.3)
