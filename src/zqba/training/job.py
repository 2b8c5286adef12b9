"""A whole training: from labelled images to a checkpoint."""

from dataclasses import asdict
from pathlib import Path

import torch

from zqba.core.allocator import reusing_memory
from zqba.core.progress import progress_bar
from zqba.core.resuming import optimise
from zqba.data import Images, Stream
from zqba.models.checkpoints import Checkpoint
from zqba.models.networks import NETWORKS
from zqba.models.networks.spec import NetworkSpec
from zqba.models.runtime import Runtime, bfloat16_pays, choose_device
from zqba.training.examples import Classes, number_classes, read_examples
from zqba.training.trainer import Trainer, TrainingConfig

LEAST_STEPS_PER_EPOCH = 16  # A small set gets small batches, or it would get too few steps.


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
    """Trains one of `NETWORKS` from scratch on the images, as squares of this `side`.

    `classes` are by default those of the images. A stopped training goes on from the file `state`.
    """
    device, classes = choose_device(runtime.device), classes or number_classes(images.classes())
    stream = Stream(images, "Reading", progress=progress)
    examples = read_examples(stream, classes, side)
    spec = NetworkSpec.for_images(network, classes.output_count, side)
    depthwise = NETWORKS[network].is_depthwise
    batch_size = max(len(examples.training) // LEAST_STEPS_PER_EPOCH, 8)
    config = TrainingConfig(
        spec,
        side=side,
        epochs=epochs,
        batch_size=runtime.batch_size or min(batch_size, 256 if side <= 64 else 64),
        mirror=mirror,
        seed=seed,
        bfloat16=runtime.precision == "auto" and bfloat16_pays(device, depthwise=depthwise),
    )
    with torch.random.fork_rng(), reusing_memory(of_any_size=True):
        trainer = Trainer(config, examples, device)
        with progress_bar("Training", trainer.steps, visible=progress) as advance:
            optimise(trainer, state, advance)

    record = {
        "dataset": images.name,
        "training_images": len(examples.training),
        "validation_images": len(examples.validation),
        "validation_accuracy": trainer.accuracies,
        "skipped": [asdict(skipped) for skipped in stream.skipped],
        **trainer.settings,
    }
    return Checkpoint(spec, trainer.best_weights(), examples.preprocessing, classes.names, record)
