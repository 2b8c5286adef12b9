"""`zqba.bank`"""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from zqba.app.api.arming import defences_named, one_or_more
from zqba.app.api.jobs import open_journal, recorded, with_plain_numbers
from zqba.app.cluster import cluster_at, stream_on
from zqba.attacks.banks import map_kind
from zqba.attacks.banks.bank import Bank
from zqba.attacks.banks.learning import learn_bank
from zqba.attacks.banks.saliency import MapTaker, saliency_bank
from zqba.attacks.banks.storage import BANK, save_bank
from zqba.budget import Budget
from zqba.core import defaults
from zqba.core.errors import InputError, require_positive
from zqba.core.resuming import NO_JOURNAL
from zqba.core.storage.locking import output_path
from zqba.data import LabelsLike, first_picture, open_images
from zqba.data.streaming import FEW_PASSES
from zqba.models.runtime import Runtime, torch_settings
from zqba.models.sources import ModelLike
from zqba.models.surrogates.surrogate import Surrogate


@with_plain_numbers
@torch_settings()
def bank(
    images: Any,
    surrogate: ModelLike | Sequence[ModelLike],
    *,
    maps: str = "guided",
    output: str | os.PathLike[str] | None = None,
    thumbnails: bool = False,
    data: str | os.PathLike[str] | None = None,
    labels: LabelsLike | None = None,
    bits: int | None = None,
    use_labels: bool = True,
    steps: int = defaults.LEARNING_STEPS,
    defence: str | Sequence[str] | None = None,
    min_ssim: float = defaults.MIN_SSIM,
    max_linf: int = defaults.MAX_LINF,
    seed: int = 0,
    limit: int | None = None,
    batch_size: int | None = None,
    device: str | None = None,
    precision: defaults.Precision = "auto",
    ray: str | None = None,
    progress: bool = True,
) -> Bank:
    """Takes maps from a surrogate, for attacks to use later on other images and models.

    Args:
        images: A path, a name such as "cifar10:test", an array, a tensor, a list of images or
            an indexable dataset.
        surrogate: A name such as "timm:resnet18.a1_in1k", a module, a callable or a `Model`.
            For learned maps, also a list of them.
        maps: The kind of map.
        output: The safetensors file to write, if any. With it, a stopped call goes on.
        thumbnails: Also write a 32 px copy of each image, which `select` by similarity needs.
        data: The folder that holds named datasets, or the images that a Parquet file points to.
            Without it, named datasets are downloaded once.
        labels: The path of a CSV table or, for images in memory, a number or name for each.
        bits: How many bits the data has in 16-bit files that do not declare it.
        use_labels: If false, the images count as unlabelled.
        steps: For learned maps, the number of optimiser steps.
        defence: For learned maps, one such as "jpeg:75" or a list, to learn them through.
        min_ssim: With `max_linf`, the budget that learned maps are optimised for.
        seed: Fixes the random choices in learning.
        limit: Use only this many images.
        batch_size: Images per pass of the surrogate. By default, what suits the device.
        device: Such as "cpu" or "cuda:1". By default, CUDA where there is one.
        precision: "auto" lets the surrogate run in bfloat16 where that is faster.
        ray: The address of a Ray cluster to do the work, such as "auto".
        progress: Show a bar on standard error.
    """
    arguments, defences = recorded(locals()), defences_named(defence)
    kind, budget = map_kind(maps), Budget(min_ssim, max_linf)
    require_positive("--steps", steps)
    runtime = Runtime(device, batch_size, precision)
    runtime = runtime if kind.tolerates_bfloat16 else replace(runtime, precision="fp32")
    models = one_or_more(surrogate)
    if not models or (kind.function and len(models) > 1):
        raise InputError("Give one surrogate or, with --maps learned, several.")
    if defences and kind.function:
        raise InputError("Only learned maps can be prepared for a defence. Add --maps learned.")
    if ray is not None and not kind.function:
        raise InputError(
            "Learning is one sequence of steps, which no cluster can share. Leave --ray out."
        )
    cluster = cluster_at(ray, device)
    path = None if output is None else output_path(output)
    with BANK.claim(path) if path else nullcontext() as workspace:
        opened = open_images(images, labels, limit, use_labels=use_labels, data=data, bits=bits)
        sample, journal = first_picture(opened).raster, NO_JOURNAL
        surrogates = [Surrogate(model, sample, runtime) for model in models]
        size = surrogates[0].model.preprocessing.framed_size(sample.shape[:2])
        if workspace:
            records = {"surrogates": [ready.record() for ready in surrogates], "size": size}
            journal = open_journal(workspace, arguments, opened, **records)
        options: dict[str, Any] = {"progress": progress, "journal": journal}

        def prepare() -> MapTaker:
            return MapTaker(Surrogate(models[0], sample, runtime), maps, size)

        if kind.function:
            stream = stream_on(cluster, prepare, opened, "Taking maps", sizes=FEW_PASSES, **options)
            # Beside the output, since the temporary folder may itself be in memory.
            made = saliency_bank(stream, MapTaker(surrogates[0], maps, size), workspace)
        else:
            made = learn_bank(
                opened, surrogates, budget, defences=defences, steps=steps, seed=seed, **options
            )
        if path:
            save_bank(made, path, thumbnails=thumbnails)
        return made
