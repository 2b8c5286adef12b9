"""The models that the strength benchmark attacks. None of them is used to choose a setting."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from image_sets import IMAGENET_GROUPS, ImageSet, group_of
from safetensors.torch import load_file, save_file
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torch.nn import functional as F

import zqba
from zqba.core.images import stack
from zqba.models.outputs.scores import read_scores
from zqba.models.sources import load_model
from zqba.models.target import Target

PRETRAINED = {
    "ResNet-50": "timm:resnet50.a1_in1k",
    "EfficientNet-B0": "timm:efficientnet_b0.ra_in1k",
    "ConvNeXt-T": "timm:convnext_tiny.fb_in1k",
    "ViT-B": "hf:google/vit-base-patch16-224",
}
BATCH, EPOCHS = 16, 3
THRESHOLD = 0.2

Fit = Callable[[zqba.Model, nn.Linear, ImageSet], None]


def predictions(targets: Sequence[Target], rasters: Sequence[np.ndarray]) -> np.ndarray:
    """Returns a row of classes for each target."""
    return np.array([target.logits_of(rasters).argmax(dim=1).numpy() for target in targets])


def adapted(name: str, fit: Fit, train: ImageSet, file: Path) -> zqba.Model:
    """The pretrained model with a new head for the classes of `train`. `file` keeps the result."""
    torch.manual_seed(0)
    model = load_model(name)
    *_, head = (layer for layer in model.network.modules() if isinstance(layer, nn.Linear))
    new = nn.Linear(head.in_features, len(train.classes))
    head.weight, head.bias = new.weight, new.bias
    if not file.exists():
        fit(model, head, train)
        file.parent.mkdir(parents=True, exist_ok=True)
        save_file({key: w.contiguous() for key, w in model.network.state_dict().items()}, file)
    model.network.load_state_dict(load_file(file))
    return replace(model, classes=train.classes)


def fit_head(model: zqba.Model, head: nn.Linear, train: ImageSet) -> None:
    """Logistic regression on the frozen network's features."""
    _fit_logistic(head, _features(model, head, train), train.numbers)


def binary(model: zqba.Model, train: ImageSet, rare: str, file: Path) -> zqba.Model:
    """A frozen network with one output, for `rare` against the rest. `file` keeps its features."""
    *_, head = (layer for layer in model.network.modules() if isinstance(layer, nn.Linear))
    if not file.exists():
        save_file({"features": _features(model, head, train)}, file)
    new = nn.Linear(head.in_features, 1)
    head.weight, head.bias = new.weight, new.bias
    _fit_logistic(head, load_file(file)["features"], [label == rare for label in train.labels])
    return replace(model, classes=["other", rare], threshold=THRESHOLD)


@torch.no_grad()
def _features(model: zqba.Model, head: nn.Linear, images: ImageSet) -> Tensor:
    batches: list[Tensor] = []
    with (
        head.register_forward_pre_hook(lambda _, inputs: batches.append(inputs[0].float())),
        torch.autocast("cpu", torch.bfloat16),
    ):
        for pixels in _framed(model, images).split(BATCH):
            model.network.eval()(model.preprocessing.normalise(pixels / 255))
    return torch.cat(batches)


@torch.no_grad()
def _fit_logistic(head: nn.Linear, features: Tensor, classes: Sequence[int]) -> None:
    mean, deviation = features.mean(dim=0), features.std(dim=0).mean()
    fitted = LogisticRegression(C=0.1, max_iter=500)
    fitted.fit(((features - mean) / deviation).numpy(), classes)
    head.weight.copy_(torch.from_numpy(fitted.coef_) / deviation)
    head.bias.copy_(torch.from_numpy(fitted.intercept_) - head.weight @ mean)


def fine_tune(model: zqba.Model, head: nn.Linear, train: ImageSet) -> None:
    """Every weight, by one cycle of AdamW on images that are mirrored at random."""
    nn.init.zeros_(head.weight)
    network, pixels, labels = model.network, _framed(model, train), torch.tensor(train.numbers)
    network.to(memory_format=torch.channels_last).train()
    optimiser, steps = torch.optim.AdamW(network.parameters()), len(pixels) // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, EPOCHS * steps)
    for _ in range(EPOCHS):
        for chosen in torch.randperm(len(pixels))[: steps * BATCH].view(steps, BATCH):
            inputs = model.preprocessing.normalise(pixels[chosen] / 255)
            inputs = torch.where(torch.rand(BATCH, 1, 1, 1) < 0.5, inputs.flip(3), inputs)
            F.cross_entropy(network(inputs), labels[chosen]).backward()
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
    network.eval()


def coarse(name: str) -> zqba.Model:
    """The ImageNet model, with its probabilities summed in each group of classes."""
    model = load_model(name)
    members = [[i for i in range(1000) if group_of(i) == group] for group in IMAGENET_GROUPS]

    def grouped(inputs: Tensor) -> Tensor:
        logits = read_scores(model.network(inputs), len(inputs), name)
        return torch.stack([logits[:, group].logsumexp(dim=1) for group in members], dim=1)

    return replace(model, network=grouped, classes=list(IMAGENET_GROUPS))


def _framed(model: zqba.Model, images: ImageSet) -> Tensor:
    return stack(map(model.preprocessing.frame, images.rasters))
