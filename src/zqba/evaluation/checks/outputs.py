"""Signs in the values of a model's outputs that they are not steady scores of exclusive classes.

These need no view inside the model, so they also hold for an ONNX file or a server.
"""

from contextlib import suppress

import torch
from torch import Tensor

from zqba.evaluation.checks.sample import Sample
from zqba.models.outputs.scores import ScoresError
from zqba.models.outputs.tasks import STATE_THE_TASK

# How far logits may move, as shares of their spread. Quantised models move a little with a batch.
REPEAT_TOLERANCE, BATCH_TOLERANCE = 0.02, 0.2
LEAST_SPREAD = 0.5  # Near a decision boundary, logits have next to none.
# Layers are a multiple of this wide, and a number of classes seldom is.
WIDTH_STEP, LEAST_WIDTH = 64, 128
AMPLIFICATION = 20


def check_deterministic(sample: Sample) -> str | None:
    """Finds scores that change from one pass to the next, or with the rest of the batch."""
    runner, rasters = sample.runner, [picture.raster for picture in sample.pictures[:4]]
    together = runner.logits_of(rasters)

    def moved(again: Tensor, tolerance: float) -> bool:
        before = together[: len(again)]
        # The logarithm of a vanishing probability is all rounding, so that must move too.
        visible = (again.softmax(1) - before.softmax(1)).abs().max() > 1e-7
        spread = together.std(dim=1).max().clamp(min=LEAST_SPREAD)
        return bool((again - before).std(dim=1).max() > tolerance * spread and visible)

    if moved(runner.logits_of(rasters), REPEAT_TOLERANCE):
        return (
            f"{runner.name} gives other scores each time it sees the same image. Dropout or an "
            "augmentation is probably still on; switch it off in the model or its export."
        )
    if moved(runner.logits_of(rasters[:1]), BATCH_TOLERANCE):
        return (
            f"The scores of {runner.name} for an image depend on the rest of its batch. Batch norm "
            "is probably in train mode; export the model in eval mode."
        )
    return None


def check_not_features(sample: Sample) -> str | None:
    """Finds outputs that look like features. A classifier's can too, so labels overrule this."""
    runner, values = sample.runner, sample.logits
    if runner.model.classes:
        return None
    as_wide_as_a_layer = runner.outputs >= LEAST_WIDTH and runner.outputs % WIDTH_STEP == 0
    if (values.norm(dim=1) - 1).abs().max() < 5e-3:
        sign = "have length 1 for every image, as embeddings do"
    elif as_wide_as_a_layer and values.min() >= 0:
        sign = "are never negative, like the features of a network without its classifier layer"
    elif as_wide_as_a_layer and runner.inspection.task.ends_in_normalisation:
        sign = "come from a normalisation, like the features of a network with no classifier layer"
    else:
        return None
    return (
        f"The {runner.outputs:,} outputs of {runner.name} {sign}, so it has no accuracy to "
        "measure. Choose weights that were trained to classify. If these are class scores, name "
        "the classes with ,classes=FILE."
    )


@torch.no_grad()
def check_single_label(sample: Sample) -> str | None:
    """Finds probabilities that add up to more than 1, and often say yes to no class or to two."""
    runner, values = sample.runner, sample.logits
    not_one_class = ((values > 0.5).sum(dim=1) != 1).float().mean() >= 0.25
    if runner.model.is_multilabel or not (_within_0_and_1(values) and not_one_class):
        return None
    # Other scores may fall in 0..1 too, but only a sigmoid holds them there on any input.
    if not runner.model.remote:  # A server is sent only the images that it is scored on.
        rasters = [picture.raster for picture in sample.pictures[:4]]
        with suppress(ScoresError):  # The model may check the range of its input.
            rows = runner.map(lambda x: runner.logits((x - 0.5) * AMPLIFICATION).cpu(), rasters)
            values = torch.cat([values, torch.stack(rows)])
    # A sigmoid comes close to its bounds. Small scores that reach 0 itself are a ReLU's.
    saturated = values.max() > 0.98 or 0 < values.min() < 0.02
    if not (_within_0_and_1(values) and saturated and values.sum(dim=1).max() > 1.05):
        return None
    return (
        f"The outputs of {runner.name} are separate probabilities that do not add up to 1, as "
        f"after a multi-label model's sigmoid. If it is one, {STATE_THE_TASK}. If each image has "
        "exactly one class, export the logits from before the sigmoid."
    )


def _within_0_and_1(values: Tensor) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)
