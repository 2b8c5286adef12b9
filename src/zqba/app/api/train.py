"""`zqba.train`"""

from typing import Any

from zqba.app.inputs import runtime_of
from zqba.app.jobs import reserve_output
from zqba.app.options import TrainingOptions, TrainOptions
from zqba.app.signatures import with_options
from zqba.core import defaults
from zqba.core.errors import InputError, require_positive
from zqba.data import Images, open_images, usual_side
from zqba.data.sources.named import dataset_named, training_split
from zqba.models.checkpoints import CHECKPOINT, Checkpoint, save_checkpoint
from zqba.models.networks import TIMM_NAME, network_named, require_imagenet_weights
from zqba.models.runtime import Runtime
from zqba.training.examples import number_classes
from zqba.training.job import train_network

LEAST_SIDE, USUAL_SIDE, MAX_SIDE = 32, 224, 1024


@with_options(TrainOptions)
def train(options: TrainOptions) -> Checkpoint:
    """Trains a network from scratch, or fine-tunes one that is `pretrained` or `timm:NAME`.

    It keeps the epoch that is best on held-out images. Here `batch_size` is the number of images in
    a step, so it changes the result.

    Returns:
        The trained network, which can be given wherever a model is.

    Raises:
        InputError: If an argument is wrong, there are under two classes, or training diverges.

    Example:
        >>> zqba.train("photos", "resnet9", epochs=1).classes
        ['cat', 'dog', 'fox']
    """
    is_timm, runtime = TIMM_NAME.fullmatch(options.network), training_runtime(options)
    network = options.network if is_timm else network_named(options.network)
    if options.pretrained and not is_timm:
        require_imagenet_weights(network)
    size = options.size
    epochs = defaults.FINE_TUNING_EPOCHS if is_timm or options.pretrained else defaults.EPOCHS
    if size is not None and not LEAST_SIDE <= size <= MAX_SIDE:
        raise InputError(f"--size must be from {LEAST_SIDE} to {MAX_SIDE}, not {size}.")
    with reserve_output(CHECKPOINT, options.output) as output:
        whole_set, images = training_images(options.dataset, options)
        if size is None and not is_timm:
            size = min(max(usual_side(images), LEAST_SIDE), USUAL_SIDE)
        state = output.path.with_name(f"{output.path.name}.unfinished") if output else None
        checkpoint = train_network(
            images,
            network,
            side=size,
            epochs=options.epochs or epochs,
            seed=options.seed,
            runtime=runtime,
            progress=options.progress,
            classes=number_classes(whole_set.classes()),
            mirror=mirrors(options.dataset, options),
            pretrained=options.pretrained,
            state=state,
        )
        if output and state:
            save_checkpoint(checkpoint, output.path)
            state.unlink(missing_ok=True)
        return checkpoint


def training_runtime(options: TrainingOptions) -> Runtime:
    require_positive("--epochs", options.epochs)
    if options.batch_size == 1:
        raise InputError("Batch norm cannot train on one image. Give --batch-size 2 or more.")
    return runtime_of(options)


def training_images(dataset: Any, options: TrainingOptions) -> tuple[Images, Images]:
    """Returns a dataset's whole training split, and the part of it that `limit` leaves."""
    split = training_split(dataset)
    whole_set = open_images(split, options.labels, data=options.data, bits=options.bits)
    return whole_set, open_images(whole_set, limit=options.limit)


def mirrors(dataset: Any, options: TrainingOptions) -> bool:
    return dataset_named(dataset) is not None if options.mirror is None else options.mirror
