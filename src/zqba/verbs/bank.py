"""`zqba.bank`"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zqba.banks import map_kind
from zqba.banks.bank import Bank
from zqba.banks.saliency import saliency_bank
from zqba.banks.storage import require_replaceable, save_bank
from zqba.datasets import Stream, first_picture, open_images
from zqba.defaults import Precision, require_choice
from zqba.models.devices import repeatable_torch
from zqba.models.sources import ModelLike
from zqba.models.surrogate import Surrogate


@repeatable_torch()
def bank(
    images: Any,
    surrogate: ModelLike,
    *,
    maps: str = "guided",
    output: str | os.PathLike[str] | None = None,
    labels: Sequence[Any] | None = None,
    use_labels: bool = True,
    limit: int | None = None,
    batch_size: int | None = None,
    device: str | None = None,
    precision: Precision = "auto",
    progress: bool = True,
) -> Bank:
    """Takes maps from a surrogate, for attacks to use later on other images and models.

    Args:
        images: A path, an array, a tensor, a list of images or an indexable dataset.
        surrogate: A name such as "timm:resnet18.a1_in1k", a module, a callable or a `Model`.
        maps: The kind of map.
        output: The safetensors file to write, if any.
        labels: A class number or name for each image, where `images` is not a path.
        use_labels: If false, the images count as unlabelled.
        limit: Use only this many images.
        batch_size: Images per pass of the surrogate. By default, what suits the device.
        device: Such as "cpu" or "cuda:1". By default, CUDA where there is one.
        precision: "auto" lets the surrogate run in bfloat16 where that is faster.
        progress: Show a bar on standard error.
    """
    require_choice("--precision", precision, Precision)
    kind = map_kind(maps)
    if output is not None:
        require_replaceable(Path(output).expanduser())
    opened = open_images(images, labels, limit, use_labels=use_labels)
    sample = first_picture(opened).raster
    bfloat16 = precision == "auto" and kind.tolerates_bfloat16
    model = Surrogate(surrogate, sample, device=device, batch_size=batch_size, bfloat16=bfloat16)
    made = saliency_bank(Stream(opened, "Taking maps", progress=progress), model, maps, kind.load())
    if output is not None:
        save_bank(made, output)
    return made
