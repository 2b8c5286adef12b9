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
from zqba.training.temporary_norms import fold_norms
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
    pretrained: bool = False,
    state: Path | None = None,
) -> Checkpoint:
    """Trains one of `NETWORKS`, or `timm:NAME`, on squares of this `side`.

    Without a side, one of timm's networks keeps its own. `classes` are by default those of the
    images. A stopped training goes on from the file `state`.
    """
    device, classes = choose_device(runtime.device), classes or number_classes(images.classes())
    spec = NetworkSpec.for_images(network, classes.output_count, side)
    built, preprocessing = new_network(spec, seed, pretrained=pretrained), Preprocessing(side, side)
    if spec.is_timm:
        preprocessing = timm_model(built, saved={"img_size": side}).preprocessing
    stream = Stream(images, "Reading", progress=progress)
    examples = read_examples(stream, classes.outputs.__getitem__, preprocessing.frame)
    if not spec.is_timm:
        preprocessing = examples.standardised(preprocessing)

    model = Model(built, preprocessing)
    trainee = new_trainee(spec, model, examples.size, device, pretrained=pretrained)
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
    built.cpu().load_state_dict(trainer.best_weights)
    fold_norms(built)
    weights = dict(built.state_dict())
    if not spec.is_timm:
        weights |= _centred_head(weights, list(weights)[-2:])
    return Checkpoint(spec, weights, preprocessing, classes.names, record)


def _centred_head(weights: Tensors, names: list[str]) -> Tensors:
    """Shifts the last layer so that the logits sum to zero.

    The loss ignores what all logits share, so Adam lets that drift, but it would show in the
    saliency map of one logit.
    """
    return {name: weights[name] - weights[name].mean(dim=0) for name in names}
