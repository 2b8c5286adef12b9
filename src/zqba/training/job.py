"""A whole training: from labelled images to a checkpoint."""

from dataclasses import asdict
from pathlib import Path

import torch

from zqba.allocator import reusing_memory
from zqba.datasets import Images, Stream
from zqba.models.checkpoints import Checkpoint
from zqba.models.devices import bfloat16_pays, choose_device
from zqba.models.networks import NETWORKS
from zqba.models.networks.blueprint import Blueprint
from zqba.models.running import Running
from zqba.training import resuming
from zqba.training.examples import Classes, number_classes, read_examples
from zqba.training.recipe import Recipe, default_batch_size
from zqba.training.trainer import Trainer


def train_network(
    images: Images,
    network: str,
    *,
    side: int,
    epochs: int,
    seed: int,
    running: Running,
    progress: bool,
    classes: Classes | None = None,
    mirror: bool = False,
    state: Path | None = None,
) -> Checkpoint:
    """`classes` are by default those of the images. With `state`, a stopped training goes on."""
    device, classes = choose_device(running.device), classes or number_classes(images.classes())
    stream = Stream(images, "Reading", progress=progress)
    examples = read_examples(stream, classes, side)
    blueprint = Blueprint.for_images(network, classes.output_count, side)
    depthwise = NETWORKS[network].is_depthwise
    recipe = Recipe(
        blueprint,
        side=side,
        epochs=epochs,
        batch_size=running.batch_size or default_batch_size(len(examples.training), side),
        mirror=mirror,
        seed=seed,
        bfloat16=running.precision == "auto" and bfloat16_pays(device, depthwise=depthwise),
    )
    settings = {**asdict(recipe), "images": examples.digest}
    with torch.random.fork_rng(), reusing_memory(of_any_size=True):
        trainer = Trainer(recipe, examples, device)
        resuming.run(trainer, settings, state, progress)

    record = {
        "dataset": images.name,
        "training_images": len(examples.training),
        "validation_images": len(examples.validation),
        "validation_accuracy": trainer.accuracies,
        "skipped": [asdict(skipped) for skipped in stream.skipped],
        **settings,
    }
    return Checkpoint(blueprint, trainer.result(), examples.preprocessing, classes.names, record)
