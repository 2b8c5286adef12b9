"""`zqba.train`"""

from zqba.app.inputs import runtime_of
from zqba.app.jobs import reserve_output
from zqba.app.options import TrainOptions
from zqba.app.signatures import with_options
from zqba.core.errors import InputError, require_positive
from zqba.data import open_images, usual_side
from zqba.data.sources.named import dataset_named, training_split
from zqba.models.checkpoints import CHECKPOINT, Checkpoint, save_checkpoint
from zqba.models.networks import network_named
from zqba.training.examples import number_classes
from zqba.training.job import train_network

LEAST_SIDE, USUAL_SIDE, MAX_SIDE = 32, 224, 1024


@with_options(TrainOptions)
def train(options: TrainOptions) -> Checkpoint:
    """Trains a network from scratch, and keeps the epoch that is best on held-out images.

    Here `batch_size` is the number of images in a step, so it changes the result.

    Returns:
        The trained network, which can be given wherever a model is.

    Raises:
        InputError: If an argument is wrong, there are under two classes, or training diverges.

    Example:
        >>> zqba.train("photos", "resnet9", epochs=1).classes
        ['cat', 'dog', 'fox']
    """
    network, runtime = network_named(options.network), runtime_of(options)
    dataset, size, mirror = options.dataset, options.size, options.mirror
    require_positive("--epochs", options.epochs)
    if size is not None and not LEAST_SIDE <= size <= MAX_SIDE:
        raise InputError(f"--size must be from {LEAST_SIDE} to {MAX_SIDE}, not {size}.")
    if options.batch_size == 1:
        raise InputError("Batch norm cannot train on one image. Give --batch-size 2 or more.")
    with reserve_output(CHECKPOINT, options.output) as output:
        split = training_split(dataset)
        whole_set = open_images(split, options.labels, data=options.data, bits=options.bits)
        classes = number_classes(whole_set.classes())
        images = open_images(whole_set, limit=options.limit)
        state = output.path.with_name(f"{output.path.name}.unfinished") if output else None
        checkpoint = train_network(
            images,
            network,
            side=size or min(max(usual_side(images), LEAST_SIDE), USUAL_SIDE),
            epochs=options.epochs,
            seed=options.seed,
            runtime=runtime,
            progress=options.progress,
            classes=classes,
            mirror=dataset_named(dataset) is not None if mirror is None else mirror,
            state=state,
        )
        if output and state:
            save_checkpoint(checkpoint, output.path)
            state.unlink(missing_ok=True)
        return checkpoint
