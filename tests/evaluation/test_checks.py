import pytest
import torch
from support import grainy_rasters
from torch import nn
from torch.nn import functional as F
from torchvision import models

import zqba
from zqba.core.images import Label
from zqba.data import open_images
from zqba.models.outputs.classes import match_labels
from zqba.models.preprocessing import IMAGENET

RASTERS, LABELS = grainy_rasters(90, seed=7)


def problems(target, labels=LABELS):
    return " ".join(zqba.check(RASTERS, target, labels=labels).problems)


def test_check_says_what_it_understood(project, run_command):
    output = run_command("check images --target models.py:target,crop=24,classes=a,b,c").stdout
    for words in ("48 images, of 24x24", "centre crop 24x24", "2 is output 2 (c)", "No problem"):
        assert words in output


def test_check_exits_with_two_where_evaluate_would_stop(project, run_command):
    for command in ("check", "evaluate -o run"):
        result = run_command(f"{command} images --target models.py:target,std=0.02", status=2)
        assert "normalisation is missing or applied twice" in result.stderr


def test_a_weak_model_that_is_set_up_rightly_passes(net):
    merged = [min(label, 1) for label in LABELS]
    assert not problems(lambda x: net(x) - torch.tensor([0, 0, 99]))
    assert not problems(net, merged)


@pytest.mark.parametrize(
    ("preprocessing", "fix"),
    [(zqba.Preprocessing(), "mean=imagenet,std=imagenet"), (IMAGENET, "mean=0,std=1")],
)
def test_a_pretrained_model_with_the_wrong_normalisation_is_stopped(
    shared, pretrained, preprocessing, fix
):
    model = pretrained("timm:mobilenetv3_small_100.lamb_in1k")
    twice = preprocessing is IMAGENET
    framing = zqba.Preprocessing(256, 224, mean=preprocessing.mean, std=preprocessing.std)

    def network(inputs):
        return model.network(IMAGENET.normalise(inputs) if twice else inputs)

    (problem,) = zqba.check(shared / "photos/test", zqba.Model(network, framing)).problems
    assert fix in problem


def test_an_offset_is_found_and_can_be_set(net):
    def with_background(images):
        return F.pad(net(images), (1, 0), value=-99)

    assert "offset=1" in problems(with_background)
    assert not problems(zqba.Model(with_background, offset=1))
    from_one = [label + 1 for label in LABELS]
    with pytest.raises(zqba.InputError, match="offset=-1"):
        problems(net, from_one)
    assert not problems(zqba.Model(net, offset=-1), from_one)


def test_a_background_class_shifts_imagenets_names(net):
    labels = [Label("n01440764"), Label("parachute")]
    with pytest.raises(zqba.InputError, match="offset=1"):
        match_labels(labels, zqba.Model(net), 1001)
    assert list(match_labels(labels, zqba.Model(net, offset=1), 1001).values()) == [1, 702]


def test_classes_in_another_order_are_found_though_accuracy_is_plausible(net):
    assert "another order" in problems(lambda x: net(x)[:, [2, 1, 0]])


def test_randomness_and_batch_statistics_are_found(net):
    assert "Dropout" in problems(lambda x: F.dropout(net(x), 0.3, training=True))
    assert "Batch norm" in problems(lambda x: (logits := net(x)) - logits.mean(dim=0) * 0.9)


def test_without_labels_a_doubt_is_a_warning(net):
    with pytest.warns(zqba.SetupWarning, match="for all of 16 images"):
        zqba.evaluate(RASTERS, lambda x: net(x * 0), attack="checkerboard", controls=False)
    (target,) = zqba.check(RASTERS[:2], models.mobilenet_v3_small()).targets
    assert "mean and std" in target.warnings[0]


def test_a_network_whose_last_layer_was_taken_out_is_refused():
    backbone = models.mobilenet_v3_small()
    backbone.classifier = nn.Identity()
    with pytest.raises(zqba.InputError, match="no classifier layer"):
        zqba.check(RASTERS, backbone)


def test_large_photos_are_sampled_as_widely_as_small_ones(net, monkeypatch):
    monkeypatch.setattr("zqba.evaluation.checks.sample.MOST_PIXELS", 100 * 24 * 24)
    photos = [raster.repeat(6, axis=0).repeat(6, axis=1) for raster in RASTERS]
    dead = zqba.Model(lambda x: net(x * 0), zqba.Preprocessing(resize=24))
    assert "near chance" in zqba.check(photos, dead, labels=LABELS).problems[0]


def test_too_few_images_to_stop_on_still_get_a_warning(net):
    (target,) = zqba.check(RASTERS[:2], net, labels=[2, 2]).targets
    assert "may be chance" in target.warnings[0]


def test_an_offset_is_not_advised_where_it_cannot_help(net):
    assert "offset" not in problems(lambda x: net(x).roll(1, dims=1))


def test_part_of_imagenet_is_matched_by_name_whatever_its_numbers(net):
    class Pairs(list):
        classes = ("tench", "parachute")

    subset = torch.utils.data.Subset(Pairs([(RASTERS[0], 0), (RASTERS[1], 1)]), [1, 0])
    matched = match_labels(open_images(subset).classes(), zqba.Model(net), 1000)
    assert list(matched.values()) == [701, 0]


def test_names_match_in_any_spelling_of_the_same_text(net):
    model = zqba.Model(net, classes=["café", "apple", "apple, rotten"])
    assert list(match_labels([Label("cafe\u0301"), Label("apple")], model, 3).values()) == [0, 1]
    padded = zqba.Model(net, classes=["01", "02", "03"])
    assert list(match_labels([Label(index=1), Label(index=2)], padded, 3).values()) == [0, 1]
