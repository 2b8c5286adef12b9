import json

import numpy as np
import onnx
import PIL.Image
import pytest
import torch
import transformers
from support import TinyNet, as_inputs, export_onnx, pictures, with_weights_of
from torch import nn

import zqba
from zqba import InputError
from zqba.models.runtime import Runtime
from zqba.models.sources import load_model
from zqba.models.sources.settings import with_settings
from zqba.models.target import Target


def logits(model, rasters):
    return Target(model, rasters[0], Runtime()).logits_of(rasters)


class ChannelsLast(nn.Sequential):
    def forward(self, images):
        levels = images if images.is_floating_point() else images / 255
        return super().forward(levels.permute(0, 3, 1, 2).contiguous())


@pytest.fixture(scope="module")
def onnx_file(net, tmp_path_factory):
    return export_onnx(
        net, tmp_path_factory.mktemp("onnx") / "model.onnx", torch.rand(4, 3, 24, 24)
    )


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((1, 3, 24, 24), torch.float32),
        ((4, 24, 24, 3), torch.float32),
        ((4, 24, 24, 3), torch.uint8),
    ],
)
def test_onnx_gives_torchs_scores_whatever_its_batch_and_layout(net, data, tmp_path, shape, dtype):
    network = ChannelsLast(net) if shape[3] == 3 else net
    path = export_onnx(network, tmp_path / "model.onnx", torch.zeros(shape, dtype=dtype))
    rasters = data[0][:10]
    torch.testing.assert_close(logits(path, rasters), net(as_inputs(rasters)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("batch", [1, 4, torch.export.Dim("batch", min=3, max=6)])
def test_pt2_gives_torchs_scores_whatever_its_batch(net, data, tmp_path, batch):
    fixed = isinstance(batch, int)
    example = (torch.rand(batch if fixed else 4, 3, 24, 24),)
    program = torch.export.export(net, example, dynamic_shapes=None if fixed else [{0: batch}])
    torch.export.save(program, tmp_path / "model.pt2")
    rasters = data[0][:10]
    torch.testing.assert_close(logits(tmp_path / "model.pt2", rasters), net(as_inputs(rasters)))
    exported, live = (
        zqba.bank(rasters, m, precision="fp32") for m in (tmp_path / "model.pt2", net)
    )
    torch.testing.assert_close(exported.maps, live.maps)


def test_an_export_made_in_train_mode_is_refused(net, tmp_path):
    network = with_weights_of(net, TinyNet()).train()
    torch.export.save(torch.export.export(network, (torch.rand(4, 3, 24, 24),)), tmp_path / "m.pt2")
    with pytest.raises(InputError, match="train mode"):
        load_model(tmp_path / "m.pt2")


def test_an_export_of_the_surrogate_is_white_box(onnx_file, data, guided_bank, other_net):
    other_bank = zqba.bank(data[0][:4], other_net)
    for bank, expected in ((guided_bank, True), (other_bank, False)):
        run = zqba.evaluate(data[0], onnx_file, attack="zqba", bank=bank, controls=False)
        assert run.results[0].white_box == expected


def test_a_fixed_size_is_asked_for_and_can_be_stated(onnx_file):
    photos = [np.zeros((30, 40, 3), np.uint8)]
    with pytest.raises(InputError, match="size=24x24"):
        logits(onnx_file, photos)
    assert logits(f"{onnx_file},size=28,crop=24", photos).shape == (1, 3)


def test_onnx_brings_what_it_records_and_settings_replace_it(onnx_file, tmp_path):
    model = onnx.load(onnx_file)
    recorded = {"names": "{0: 'a', 1: 'b', 2: 'c'}", "mean": "[0.5, 0.5, 0.5]", "size": "24"}
    onnx.helper.set_model_props(model, recorded)
    onnx.save(model, tmp_path / "m.onnx")
    loaded = load_model(f"{tmp_path / 'm.onnx'},size=20x30")
    assert loaded.classes == ("a", "b", "c")
    assert loaded.preprocessing == zqba.Preprocessing((20, 30), mean=(0.5, 0.5, 0.5))


@pytest.mark.parametrize("name", ["m.onnx", "m.pt2", "m.safetensors"])
def test_a_damaged_or_missing_file_gets_a_message(tmp_path, name):
    with pytest.raises(InputError, match="does not exist"):
        load_model(tmp_path / name)
    (tmp_path / name).write_bytes(b"PK not a model")
    with pytest.raises(InputError, match="damaged"):
        load_model(tmp_path / name)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("size=256,crop=224,interpolation=bicubic", zqba.Preprocessing(256, 224, "bicubic")),
        ("mean=0.1,0.2,0.3,std=0.5", zqba.Preprocessing(mean=(0.1, 0.2, 0.3), std=(0.5,) * 3)),
        ("range=255,mean=127.5,std=127.5", zqba.Preprocessing(mean=(0.5,) * 3, std=(0.5,) * 3)),
    ],
)
def test_settings_become_preprocessing(project, settings, expected):
    assert load_model(f"models.py:target,{settings}").preprocessing == expected


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("names.txt", "\ufeffant\r\nbee\r\ncat\r\n\r\n"),
        ("names.json", '["ant", "bee", "cat"]'),
        ("names.json", '{"2": "cat", "0": "ant", "1": "bee"}'),
    ],
)
def test_classes_come_from_a_file_or_a_list(project, file, content):
    (project / file).write_text(content, encoding="utf-8", newline="")
    for classes in (file, "ant,bee,cat"):
        assert load_model(f"models.py:target,classes={classes}").classes == ("ant", "bee", "cat")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("sise=3", "no setting sise"),
        ("size=big", "Cannot use size=big"),
        ("size=99999", "up to 8192"),
        ("mean=123,117,104", "range=255"),
        ("std=0", "above 0"),
        ("std=nan", "above 0"),
        ("classes=absent.txt", "does not exist"),
        ("rate=3", "for a server"),
    ],
)
def test_a_wrong_setting_is_named(project, settings, message):
    with pytest.raises(InputError, match=message):
        load_model(f"models.py:target,{settings}")


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_transformers_models_match_their_own_pipelines(shared, pretrained, name):
    model, folder = pretrained(f"hf:{name}"), shared / "photos/test"
    photos = pictures(folder, limit=6)
    ours = logits(model, [photo.raster for photo in photos]).softmax(dim=1).max(dim=1)
    pipeline = transformers.pipeline("image-classification", name, device="cpu", top_k=1)
    theirs = [pipeline(PIL.Image.open(folder / photo.id))[0] for photo in photos]
    assert [model.classes[index] for index in ours.indices] == [top["label"] for top in theirs]
    assert ours.values.tolist() == pytest.approx([top["score"] for top in theirs], abs=0.01)
    assert zqba.check(folder, model, limit=6).targets[0].clean_accuracy > 0.8


def test_a_transformers_folder_loads_unless_its_classifier_is_missing(tmp_path):
    sizes = {"embedding_size": 8, "hidden_sizes": [8], "depths": [1], "layer_type": "basic"}
    config = transformers.ResNetConfig(**sizes, id2label={0: "ant", 1: "bee"})
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 20, "width": 30}}
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    model = load_model(tmp_path)
    assert (model.classes, model.preprocessing.resize) == (("ant", "bee"), (20, 30))
    transformers.ResNetModel(config).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="newly initialised"):
        load_model(tmp_path)


def test_a_setting_does_not_spoil_what_the_model_brought(net):
    model = zqba.Model(net, zqba.Preprocessing(256, 224, mean=[0.5] * 3, std=[0.25] * 3))
    changed = with_settings(model, {"size": "32", "range": "255"}).preprocessing
    assert changed == zqba.Preprocessing(32, mean=[0.5] * 3, std=[0.25] * 3)
    with pytest.raises(InputError, match="larger than the resized"):
        with_settings(model, {"crop": "300"})
