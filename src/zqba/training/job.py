"""A whole training: from labelled images to a checkpoint."""

from dataclasses import asdict
from pathlib import Path

from zqba.core.resuming import Tensors
from zqba.data import Images, Stream
from zqba.models.checkpoints import Checkpoint
from zqba.models.model import Model
from zqba.models.networks.spec import NetworkSpec
from zqba.models.preprocessing import Preprocessing
from zqba.models.runtime import Runtime, choose_device
from zqba.models.sources.timm_models import timm_model
from zqba.training.examples import Classes, number_classes, read_examples
from zqba.training.trainees import new_network, new_trainee
from zqba.training.trainer import Trainer, configure


def train_network(
    images: Images,
    network: str,
    *,
    side: int | None,
    epochs: int,
    seed: int,
    runtime: Runtime,
    progress: bool,
    classes: Classes | None = None,
    mirror: bool = False,
    state: Path | None = None,
) -> Checkpoint:
    """Trains one of `NETWORKS` from scratch, or fine-tunes `timm:NAME`, on squares of this `side`.

    Without a side, a pretrained network keeps its own. `classes` are by default those of the
    images. A stopped training goes on from the file `state`.
    """
    device, classes = choose_device(runtime.device), classes or number_classes(images.classes())
    spec = NetworkSpec.for_images(network, classes.output_count, side)
    built, preprocessing = new_network(spec, seed), Preprocessing(side, side)
    if spec.is_pretrained:
        preprocessing = timm_model(built, saved={"img_size": side}).preprocessing
    stream = Stream(images, "Reading", progress=progress)
    examples = read_examples(stream, classes.outputs.__getitem__, preprocessing.frame)
    if not spec.is_pretrained:
        preprocessing = examples.standardised(preprocessing)

    trainee = new_trainee(spec, Model(built, preprocessing), examples.size, device)
    config = configure(trainee, examples, runtime, epochs=epochs, mirror=mirror, seed=seed)
    trainer = Trainer(trainee, examples, config)
    trainer.run(state, "Training", progress=progress)

    record = {
        "dataset": images.name,
        "training_images": len(examples.training),
        "validation_images": len(examples.validation),
        "validation_accuracy": trainer.accuracies,
        "skipped": [asdict(skipped) for skipped in stream.skipped],
        **trainer.settings,
    }
    weights = trainer.best_weights
    if not spec.is_pretrained:
        weights |= _centred_head(weights, list(built.state_dict())[-2:])
    return Checkpoint(spec, weights, preprocessing, classes.names, record)


def _centred_head(weights: Tensors, names: list[str]) -> Tensors:
    """Shifts the last layer so that the logits sum to zero.

    The loss ignores what all logits share, so Adam lets that drift, but it would show in the
    saliency map of one logit.
    """
    return {name: weights[name] - weights[name].mean(dim=0) for name in names}
