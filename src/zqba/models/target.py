"""A model under test. It is shown finished 8-bit images and nothing else."""

from zqba.errors import InputError
from zqba.models.runner import Runner
from zqba.models.running import Running
from zqba.models.sources import ModelLike
from zqba.tensors import Raster


class Target(Runner):
    """Always scored in its own precision."""

    def __init__(self, model: ModelLike, sample: Raster, running: Running) -> None:
        super().__init__(model, sample, running)
        if getattr(self.model.network, "num_classes", None) == 0:
            raise InputError(
                f"{self.name} is a backbone with no classifier layer, so it has no accuracy "
                "to measure. Choose weights that were trained to classify."
            )
