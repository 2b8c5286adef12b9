"""A model under test. It is shown finished 8-bit images and nothing else."""

from torch import nn

from zqba.errors import InputError
from zqba.models.runner import Runner
from zqba.models.running import Running
from zqba.models.sources import ModelLike
from zqba.tensors import Raster


class Target(Runner):
    """Always scored in its own precision."""

    def __init__(self, model: ModelLike, sample: Raster, running: Running) -> None:
        super().__init__(model, sample, running)
        if _lacks_classifier(self.model.network):
            raise InputError(
                f"{self.name} is a backbone with no classifier layer, so it has no accuracy "
                "to measure. Choose weights that were trained to classify."
            )


def _lacks_classifier(network: object) -> bool:
    """timm says so. With torchvision's networks, people put `nn.Identity` in its place."""
    children = list(network.named_children()) if isinstance(network, nn.Module) else []
    name, last = children[-1] if children else ("", None)
    emptied = name in ("fc", "classifier", "head", "heads") and isinstance(last, nn.Identity)
    return emptied or getattr(network, "num_classes", None) == 0
