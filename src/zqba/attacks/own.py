"""An attack of the user's: any callable from images and labels to images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from zqba.attacks import Attack
from zqba.attacks.config import AttackConfig
from zqba.attacks.protocol import SurrogateAttack
from zqba.core import seeds
from zqba.core.batching import attack_capacity, map_by_size
from zqba.core.decisions import Decision, Outputs
from zqba.core.errors import InputError, describe
from zqba.core.global_random import seeded_from
from zqba.core.images import PHOTO_SCALE, Batch, Picture, stack
from zqba.core.library_errors import memory_errors
from zqba.core.tensors import Maps
from zqba.models.eval_mode import eval_mode

FORM = (
    "An attack takes float images in 0..1, shaped (N, 3, H, W), and their class numbers, which are "
    "None without labels. It returns images in the same form, and not normalised."
)
ROUNDING = 1e-6
RANGE_SLACK = 0.25  # An attack may leave its result unclipped. Normalised images go much further.


@dataclass(frozen=True, eq=False, kw_only=True)
class OwnAttack(Attack):
    """`decision` and `outputs` turn the images' labels into the numbers that `call` gets."""

    call: Callable[[Tensor, Tensor | None], Any]
    decision: Decision
    outputs: Outputs

    @property
    def device(self) -> torch.device:
        """The libraries' attack objects say where their model is."""
        return torch.device(getattr(self.call, "device", None) or "cpu")

    @property
    def runs_models(self) -> bool:
        return True

    def load(self) -> SurrogateAttack:
        return self._directions

    def _directions(self, pictures: Sequence[Picture], config: AttackConfig) -> list[Maps]:
        def of_group(rows: list[int]) -> Maps:
            few = [pictures[row] for row in rows]
            return self._changes(Batch(few, stack(picture.raster for picture in few)), config)

        rasters = [picture.raster for picture in pictures]
        return map_by_size(rasters, partial(attack_capacity, device=self.device), of_group)

    def _changes(self, batch: Batch, config: AttackConfig) -> Maps:
        clean = batch.at_scale(PHOTO_SCALE).pixels.contiguous() / 255
        answers = [self.decision.answer(picture.label, self.outputs) for picture in batch.pictures]
        labels = torch.tensor(answers, device=self.device) if self.outputs else None
        random = seeds.generator(config.seed, "own", *(picture.id for picture in batch.pictures))
        try:
            with (
                seeded_from(random, self.device),
                eval_mode(),
                memory_errors(f"running {self.name}"),
            ):
                # A copy, since an attack may work in place.
                returned = self.call(clean.to(self.device, copy=True), labels)
            attacked = torch.as_tensor(returned).detach().cpu().float()
        except MemoryError:
            raise
        except Exception as error:
            raise InputError(f"{self.name} failed ({describe(error)}). {FORM}") from error
        if attacked.shape != clean.shape or not ((attacked - 0.5).abs() <= 0.5 + RANGE_SLACK).all():
            raise InputError(
                f"For images shaped {tuple(clean.shape)}, {self.name} returned "
                f"{tuple(attacked.shape)}, from {attacked.min():.3g} to {attacked.max():.3g}. "
                f"{FORM}"
            )
        # The budget would enlarge even a rounding error, and hide that an attack does nothing.
        return F.hardshrink(attacked - clean, ROUNDING)
