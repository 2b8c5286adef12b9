"""Signs in the values of a model's outputs that they are not the scores of exclusive classes.

These need no view inside the model, so they also hold for an ONNX file or a server.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from zqba.core.errors import InputError
from zqba.evaluation.checks.sample import Sample
from zqba.models.outputs.scores import look_like_probabilities

# Layers are a multiple of this wide, and a number of classes seldom is.
WIDTH_STEP, LEAST_WIDTH = 64, 128
AMPLIFICATION = 20


def features(sample: Sample) -> Iterator[str]:
    """A classifier can look like this too, so it counts only where no labels show it to be one."""
    runner, values = sample.model, sample.logits
    if runner.model.classes:
        return
    as_wide_as_a_layer = runner.outputs >= LEAST_WIDTH and runner.outputs % WIDTH_STEP == 0
    # A server's probabilities come as they are, and a sure one has length 1 too.
    if look_like_probabilities(values):
        return
    if (values.norm(dim=1) - 1).abs().max() < 5e-3:
        sign = "have length 1 for every image, as embeddings do"
    elif as_wide_as_a_layer and values.min() >= 0:
        sign = "are never negative, like the features of a network without its classifier layer"
    elif as_wide_as_a_layer and runner.ends_in_normalisation:
        sign = "come from a normalisation, like the features of a network with no classifier layer"
    else:
        return
    yield (
        f"The {runner.outputs:,} outputs of {runner.name} {sign}, so it has no accuracy to "
        "measure. Choose weights that were trained to classify. If these are class scores, name "
        "the classes with ,classes=FILE."
    )


def multi_label(sample: Sample) -> Iterator[str]:
    """Probabilities that add up to more than 1, and that often say yes to no class or to two."""
    runner, values = sample.model, sample.logits
    not_one_class = ((values > 0.5).sum(dim=1) != 1).float().mean() >= 0.25
    if not (_within_0_and_1(values) and not_one_class):
        return
    # Other scores may fall in 0..1 too, but only a squashing holds them there on any input.
    if (extreme := _on_amplified_images(sample)) is not None:
        values = torch.cat([values, extreme])
    # A sigmoid comes close to its bounds. Small scores that reach 0 itself are a ReLU's.
    saturated = bool(values.max() > 0.98 or 0 < values.min() < 0.02)
    if _within_0_and_1(values) and saturated and values.sum(dim=1).max() > 1.05:
        yield (
            f"The outputs of {runner.name} are separate probabilities that do not add up to 1, as "
            "after a multi-label model's sigmoid, and zqba measures one class an image. If it "
            "does have exactly one, export the logits from before the sigmoid."
        )


@torch.no_grad()
def _on_amplified_images(sample: Sample) -> Tensor | None:
    runner, rasters = sample.model, [picture.raster for picture in sample.pictures[:4]]
    if runner.model.remote:  # A server is sent only the images that it is scored on.
        return None
    try:
        rows = runner.map(lambda x: runner.logits((x - 0.5) * AMPLIFICATION).cpu(), rasters)
    except InputError:  # The model checks the range of its input.
        return None
    return torch.stack(rows)


def _within_0_and_1(values: Tensor) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)
