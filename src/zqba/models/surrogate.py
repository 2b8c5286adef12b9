"""A model that attacks may look inside."""

import torch
from torch import Tensor

from zqba.errors import InputError
from zqba.models.devices import has_fast_bfloat16
from zqba.models.folding import fast_convolutions
from zqba.models.runner import Runner
from zqba.models.sources import ModelLike
from zqba.tensors import Raster


class Surrogate(Runner):
    """If `bfloat16` is permitted, it is used where this hardware and network gain from it."""

    def __init__(
        self,
        model: ModelLike,
        sample: Raster,
        *,
        device: str | None = None,
        batch_size: int | None = None,
        bfloat16: bool = False,
    ) -> None:
        super().__init__(model, sample, device=device, batch_size=batch_size)
        if bfloat16 and self._gains_from_bfloat16():
            self._bfloat16 = True
            self._fast = fast_convolutions(self._trace, torch.bfloat16)

    def gradient(self, objective: Tensor, inputs: Tensor) -> Tensor:
        """With respect to `inputs` alone, so no weight gradient is computed or stored."""
        if objective.requires_grad:
            (gradient,) = torch.autograd.grad(objective.sum(), inputs, allow_unused=True)
            if gradient is not None:
                return gradient
        raise InputError(
            f"{self.name} gives no gradients, so it cannot be a surrogate. Use a torch model that "
            "does not detach its input or run under no_grad."
        )

    def _gains_from_bfloat16(self) -> bool:
        convolutions = self._trace.convolutions.values()
        if not (self._fast and convolutions and self._dtype == torch.float32):
            return False
        # On a CPU, depthwise convolutions are several times slower in bfloat16.
        depthwise = any(c.groups > 1 and c.weight.shape[1] == 1 for c in convolutions)
        return has_fast_bfloat16(self.device) and not (depthwise and self.device.type == "cpu")
