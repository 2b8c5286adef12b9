"""`zqba.train`"""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from zqba import defaults
from zqba.allocator import reusing_memory
from zqba.datasets import LabelsLike, Stream, open_images, usual_side
from zqba.datasets.named import dataset_named, training_split
from zqba.errors import InputError
from zqba.models.checkpoints import CHECKPOINT, Checkpoint, save_checkpoint
from zqba.models.devices import bfloat16_pays, choose_device, torch_settings
from zqba.models.networks import NETWORKS, network_named
from zqba.models.networks.blueprint import Blueprint
from zqba.models.running import Running
from zqba.training import resuming
from zqba.training.examples import number_classes, read_examples
from zqba.training.recipe import Recipe, default_batch_size
from zqba.training.trainer import Trainer

LEAST_SIDE, USUAL_SIDE, MAX_SIDE = 32, 224, 1024


@torch_settings()
def train(
    dataset: Any,
    network: str,
    *,
    output: str | os.PathLike[str] | None = None,
    data: str | os.PathLike[str] | None = None,
    labels: LabelsLike | None = None,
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
    network, running = network_named(network), Running(device, batch_size, precision)
    defaults.require_positive("--epochs", epochs)
    if size is not None and not LEAST_SIDE <= size <= MAX_SIDE:
        raise InputError(f"--size must be from {LEAST_SIDE} to {MAX_SIDE}, not {size}.")
    if batch_size == 1:
        raise InputError("Batch norm cannot train on one image. Give --batch-size 2 or more.")
    path = None if output is None else Path(output).expanduser()
    if path is not None:
        CHECKPOINT.require_replaceable(path)
        path.parent.mkdir(parents=True, exist_ok=True)
    place = choose_device(running.device)

    images = open_images(training_split(dataset), labels, data=data)
    classes = number_classes(images.classes())
    images = open_images(images, limit=limit)
    side = size or min(max(usual_side(images), LEAST_SIDE), USUAL_SIDE)
    stream = Stream(images, "Reading", progress=progress)
    examples = read_examples(stream, classes, side)
    blueprint = Blueprint.for_images(network, classes.output_count, side)
    depthwise = NETWORKS[network].is_depthwise
    recipe = Recipe(
        blueprint,
        side=side,
        epochs=int(epochs),
        batch_size=batch_size or default_batch_size(len(examples.training), side),
        mirror=dataset_named(dataset) is not None if mirror is None else mirror,
        seed=int(seed),
        bfloat16=precision == "auto" and bfloat16_pays(place, depthwise=depthwise),
    )
    settings = {**asdict(recipe), "images": examples.digest}
    state = path and resuming.state_path(path)
    with torch.random.fork_rng(), reusing_memory(of_any_size=True):
        trainer = Trainer(recipe, examples, place)
        resuming.run(trainer, settings, state, progress)

    record = {
        "dataset": images.name,
        "training_images": len(examples.training),
        "validation_images": len(examples.validation),
        "validation_accuracy": trainer.accuracies,
        "skipped": [asdict(skipped) for skipped in stream.skipped],
        **settings,
    }
    checkpoint = Checkpoint(
        blueprint, trainer.result(), examples.preprocessing, classes.names, record
    )
    if path is not None and state is not None:
        save_checkpoint(checkpoint, path)
        state.unlink(missing_ok=True)
    return checkpoint
