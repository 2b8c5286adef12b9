"""zqba's preprocessing against that of transformers' own processors."""

import numpy as np
import PIL.Image
import pytest
import torch
import transformers
from support import as_inputs, textured

from zqba import InputError
from zqba.models.sources import load_model

SQUARE = {"height": 48, "width": 48}
PROCESSORS = [
    ("EfficientNet", {}),
    ("EfficientNet", {"size": SQUARE, "resample": 0, "image_std": [0.479, 0.473, 0.474]}),
    ("EfficientNet", {"size": SQUARE, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
    ("MobileViT", {}),
    ("MobileViT", {"size": {"shortest_edge": 55}, "crop_size": SQUARE, "resample": 2}),
    ("MobileViT", {"crop_size": SQUARE, "do_flip_channel_order": False}),
    ("Siglip", {}),
    ("Siglip", {"size": {"height": 384, "width": 384}, "resample": 2}),
    ("ConvNext", {"size": {"shortest_edge": 48}}),
    ("ConvNext", {}),
    ("Levit", {}),
    ("PoolFormer", {}),
    ("ViT", {"do_resize": False}),
    ("ViT", {"size": {"shortest_edge": 48}, "do_rescale": False}),
]


def save_classifier(folder, **options):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], **options)
    network = transformers.ResNetForImageClassification(config)
    network.save_pretrained(folder)
    return network


@pytest.mark.parametrize(("family", "options"), PROCESSORS)
def test_preprocessing_equals_the_processors(tmp_path, family, options):
    save_classifier(tmp_path)
    processor = getattr(transformers, f"{family}ImageProcessor")(**options)
    processor.save_pretrained(tmp_path)
    model, raster = load_model(tmp_path), textured(np.random.default_rng(0), 301, 411)
    theirs = processor(PIL.Image.fromarray(raster), return_tensors="pt").pixel_values
    assert (model.channels == "bgr") == getattr(processor, "do_flip_channel_order", False)
    framed = as_inputs([model.preprocessing.frame(raster)])
    ours = model.preprocessing.normalise(framed.flip(1) if model.channels == "bgr" else framed)
    assert (ours - theirs).abs().mean() * max(model.preprocessing.std) < 0.3 / 255


def test_a_siglip_classifier_loads_with_its_combined_processor_config(tmp_path):
    tower = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    vision = tower | {"num_hidden_layers": 1, "image_size": 48}
    config = transformers.SiglipConfig(vision_config=vision, id2label={0: "ant", 1: "bee"})
    transformers.SiglipForImageClassification(config).save_pretrained(tmp_path)
    nested = transformers.SiglipImageProcessor(size=SQUARE).to_json_string()
    (tmp_path / "processor_config.json").write_text(f'{{"image_processor": {nested}}}')
    model = load_model(tmp_path)
    assert (model.classes, model.preprocessing.std) == (("ant", "bee"), (0.5,) * 3)
    assert model.preprocessing.framed_size((30, 90)) == (48, 48)


@pytest.mark.parametrize("mean", [[0.25], [0.25] * 3])
def test_a_model_with_one_channel_takes_grey(tmp_path, mean):
    save_classifier(tmp_path, num_channels=1)
    transformers.ViTImageProcessor(image_mean=mean, image_std=mean).save_pretrained(tmp_path)
    model = load_model(tmp_path)
    assert (model.channels, model.preprocessing.mean) == ("grey", (0.25,) * 3)


def test_a_processor_that_cuts_images_into_patches_is_refused(tmp_path):
    save_classifier(tmp_path)
    transformers.Siglip2ImageProcessor().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="State its preprocessing"):
        load_model(tmp_path)


def test_a_transformers_model_takes_weights_with_a_new_head(tmp_path):
    tuned = save_classifier(tmp_path, num_labels=5).eval()
    save_classifier(tmp_path, id2label={0: "ant", 1: "bee"})
    transformers.ViTImageProcessor().save_pretrained(tmp_path)
    torch.save(tuned.state_dict(), tmp_path / "tuned.pth")
    model, images = load_model(f"{tmp_path},weights={tmp_path}/tuned.pth"), torch.rand(2, 3, 32, 32)
    assert model.classes is None
    assert torch.equal(model.network(images).logits, tuned(images).logits)


def test_stated_preprocessing_does_not_hide_a_lack_of_memory(tmp_path, monkeypatch):
    save_classifier(tmp_path)
    monkeypatch.setattr(
        transformers.AutoImageProcessor, "from_pretrained", lambda *_, **__: bytearray(2**60)
    )
    with pytest.raises(MemoryError, match="while loading"):
        load_model(f"{tmp_path},size=24,mean=0,std=1")
