"""`zqba.train`"""

import os
from contextlib import nullcontext
from typing import Any

from zqba.app.api.jobs import with_plain_numbers
from zqba.core import defaults
from zqba.core.errors import InputError, require_positive
from zqba.core.storage.locking import output_path
from zqba.data import LabelsLike, open_images, usual_side
from zqba.data.sources.named import dataset_named, training_split
from zqba.models.checkpoints import CHECKPOINT, Checkpoint, save_checkpoint
from zqba.models.networks import network_named
from zqba.models.runtime import Runtime, choose_device, torch_settings
from zqba.training import resuming
from zqba.training.examples import number_classes
from zqba.training.job import train_network

LEAST_SIDE, USUAL_SIDE, MAX_SIDE = 32, 224, 1024


@with_plain_numbers
@torch_settings()
def train(
    dataset: Any,
    network: str,
    *,
    output: str | os.PathLike[str] | None = None,
    data: str | os.PathLike[str] | None = None,
    labels: LabelsLike | None = None,
    bits: int | None = None,
    epochs: int = defaults.EPOCHS,
    size: int | None = None,
    mirror: bool | None = None,
    seed: int = 0,
    limit: int | None = None,
    batch_size: int | None = None,
    device: str | None = None,
    precision: defaults.Precision = "auto",
    progress: bool = True,
) -> Checkpoint:
    """Trains a network from scratch, and keeps the epoch that is best on held-out images.

    Other arguments are those of `evaluate`.

    Args:
        dataset: A name such as "cifar10", or labelled images in any form that `evaluate` takes.
            Of a folder with `train` beside `test` or `val`, only `train` is used.
        network: A name from `zqba list`.
        output: The safetensors file to write. With it, a stopped training goes on when repeated.
        epochs: Passes over the images.
        size: The side of the square that the network sees. By default the images' own short
            side, within 32 to 224.
        mirror: Whether a mirrored image keeps its class. By default, only in the named datasets.
        batch_size: Images per step. It changes the result.
        precision: "auto" trains in bfloat16 where that is faster.
    """
    network, runtime = network_named(network), Runtime(device, batch_size, precision)
    require_positive("--epochs", epochs)
    if size is not None and not LEAST_SIDE <= size <= MAX_SIDE:
        raise InputError(f"--size must be from {LEAST_SIDE} to {MAX_SIDE}, not {size}.")
    if batch_size == 1:
        raise InputError("Batch norm cannot train on one image. Give --batch-size 2 or more.")
    choose_device(runtime.device)  # A wrong name is refused before any image is read.
    path = None if output is None else output_path(output)
    with CHECKPOINT.claim(path) if path else nullcontext():
        images = open_images(training_split(dataset), labels, data=data, bits=bits)
        classes = number_classes(images.classes())
        images = open_images(images, limit=limit)
        state = path and resuming.state_path(path)
        checkpoint = train_network(
            images,
            network,
            side=size or min(max(usual_side(images), LEAST_SIDE), USUAL_SIDE),
            epochs=epochs,
            seed=seed,
            runtime=runtime,
            progress=progress,
            classes=classes,
            mirror=dataset_named(dataset) is not None if mirror is None else mirror,
            state=state,
        )
        if path is not None and state is not None:
            save_checkpoint(checkpoint, path)
            state.unlink(missing_ok=True)
        return checkpoint
