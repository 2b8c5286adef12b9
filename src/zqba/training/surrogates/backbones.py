"""The pretrained networks behind `--surrogate auto`: two transformers and two convolutional ones.

An attack that fools networks of different designs, trained in different ways, owes less to any
one of them, and so carries over to a target better.
"""

import re
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from zqba.core.errors import InputError, describe
from zqba.core.library_errors import memory_errors
from zqba.models.model import Model
from zqba.models.preprocessing import IMAGENET
from zqba.models.sources import load_model
from zqba.training.surrogates.token_features import TokenFeatures

PHOTO_SIDE = 224
# Targets crop between none and an eighth of a photo's side away. Views around this cover both.
PHOTO_RESIZE = 240

DINOV2 = "facebook/dinov2-small"
# From the names in Meta's file, which is laid out for transformers, to timm's.
DINOV2_NAMES = {
    r"embeddings\.cls_token": "cls_token",
    r"embeddings\.position_embeddings": "pos_embed",
    r"embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.attention\.query": "attn.qkv",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
}


@dataclass(frozen=True)
class Backbone:
    name: str
    repository: str  # On huggingface.co.
    thumbnail_side: int  # What tiny images are enlarged to. More would only be slower.
    squashes: bool = False  # Whether it sees all of a photo, as many targets do, and not a crop.


BACKBONES = (
    Backbone("DINOv2-S", DINOV2, 98),
    Backbone("ResNet-18", "timm/resnet18.a1_in1k", 64),
    Backbone("ViT-S", "timm/vit_small_patch16_224.augreg_in21k_ft_in1k", 96, squashes=True),
    Backbone("ConvNeXt-Atto", "timm/convnext_atto.d2_in1k", 96),
)
# `harden` trains against other and smaller ones, so that the default attack stays a fair test.
HARDENING_BACKBONES = (
    Backbone("ViT-Ti", "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", 96, squashes=True),
    Backbone("MobileNetV3-S", "timm/mobilenetv3_small_100.lamb_in1k", 96),
)


def load_backbone(
    backbone: Backbone, *, for_thumbnails: bool, for_chosen_classes: bool = False
) -> Model:
    """Loads a backbone at its side for these images, from Hugging Face's cache or else its hub."""
    try:
        with memory_errors(f"loading {backbone.name}"):
            name = backbone.repository.replace("timm/", "timm:")
            model = _dinov2() if name == DINOV2 else load_model(name)
    except MemoryError:
        raise
    except Exception as error:  # From timm, the hub's client or the network.
        cause = error.__cause__ if isinstance(error, InputError) else error
        needed = BACKBONES if backbone in BACKBONES else (*BACKBONES, *HARDENING_BACKBONES)
        repositories = " ".join(each.repository for each in needed)
        raise InputError(
            f"Cannot download {backbone.repository} from huggingface.co "
            f"({describe(cause or error)}). The default attack needs four pretrained backbones, "
            "240 MB in all, and `harden` needs two more. To supply them, run `hf download NAME "
            f"model.safetensors` on a connected machine for each of {repositories}; copy that "
            "machine's ~/.cache/huggingface here; and set HF_HOME to the copy and "
            "HF_HUB_OFFLINE=1. Or give --surrogate a model of your own."
        ) from error

    network: Any = model.network
    side = backbone.thumbnail_side if for_thumbnails else PHOTO_SIDE
    if hasattr(network, "set_input_size"):
        network.set_input_size((side, side))
        network = TokenFeatures(network) if for_chosen_classes and not for_thumbnails else network
    network.eval().requires_grad_(False)
    whole = for_thumbnails or backbone.squashes
    framing = replace(
        model.preprocessing, resize=(side, side) if whole else PHOTO_RESIZE, crop=side
    )
    return replace(model, network=network, preprocessing=framing, name=backbone.name)


def _dinov2() -> Model:
    """Puts Meta's weights into timm's network, which spares users from installing transformers."""
    import timm
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    published = load_file(hf_hub_download(DINOV2, "model.safetensors"))
    del published["embeddings.mask_token"]
    weights: dict[str, Tensor] = {}
    for name in [name for name in published if not re.search(r"\.(key|value)\.", name)]:
        parts = dict.fromkeys(name.replace("query", part) for part in ("query", "key", "value"))
        renamed = name
        for theirs, ours in DINOV2_NAMES.items():
            renamed = re.sub(theirs, ours, renamed)
        weights[renamed] = torch.cat([published[part] for part in parts])
    with torch.random.fork_rng(devices=[]):  # Building a network draws random weights.
        network = timm.create_model("vit_small_patch14_dinov2")
    network.load_state_dict(weights)
    return Model(network, replace(IMAGENET, interpolation="bicubic"))
