"""A whole training: from labelled images to a checkpoint."""

from dataclasses import asdict
from pathlib import Path

import torch

from zqba.core.allocator import reusing_memory
from zqba.data import Images, Stream
from zqba.models.checkpoints import Checkpoint
from zqba.models.networks import NETWORKS
from zqba.models.networks.spec import NetworkSpec
from zqba.models.runtime import Runtime, bfloat16_pays, choose_device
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
    runtime: Runtime,
    progress: bool,
    classes: Classes | None = None,
    mirror: bool = False,
    state: Path | None = None,
) -> Checkpoint:
    """`classes` are by default those of the images. With `state`, a stopped training goes on."""
    device, classes = choose_device(runtime.device), classes or number_classes(images.classes())
    stream = Stream(images, "Reading", progress=progress)
    examples = read_examples(stream, classes, side)
    spec = NetworkSpec.for_images(network, classes.output_count, side)
    depthwise = NETWORKS[network].is_depthwise
    recipe = Recipe(
        spec,
        side=side,
        epochs=epochs,
        batch_size=runtime.batch_size or default_batch_size(len(examples.training), side),
        mirror=mirror,
        seed=seed,
        bfloat16=runtime.precision == "auto" and bfloat16_pays(device, depthwise=depthwise),
    )
    settings = {**asdict(recipe), "images": examples.digest}
    settings["blueprint"] = settings.pop("spec")  # Its name in stored files.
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
    return Checkpoint(spec, trainer.result(), examples.preprocessing, classes.names, record)
