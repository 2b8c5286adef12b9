"""torchattack's transfer attacks, as proposals that zqba's budget then fits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import torch
import torchattack
from torch import Tensor, nn
from torchvision.transforms.functional import center_crop

from zqba.attacks import Attack
from zqba.attacks.kit import Kit, Propose
from zqba.budget import Proposal
from zqba.images import Batch, Picture, resize, size_of, stack
from zqba.models.classes import OutputsByLabel
from zqba.models.surrogate import Surrogate
from zqba.shaping import shaping

LIBRARY = {"MI-FGSM": torchattack.MIFGSM, "DI-FGSM": torchattack.DIFGSM, "BSR": torchattack.BSR}


class Framed(nn.Module):
    """The surrogate with its own resize and crop, on the same fast path that `refined` uses."""

    def __init__(self, surrogate: Surrogate) -> None:
        super().__init__()
        self.surrogate = surrogate

    def forward(self, inputs: Tensor) -> Tensor:
        preprocessing, size = self.surrogate.model.preprocessing, size_of(inputs)
        framed = preprocessing.framed_size(size)
        views = center_crop(resize(inputs, preprocessing.resized_size(size)), framed)
        return torch.cat(
            [*map(self.surrogate.logits, views.split(self.surrogate.capacity(framed)))]
        )


@dataclass(frozen=True)
class LibraryAttack(Attack):
    propose: Callable[[Batch, Kit], Proposal] | None = None

    def load(self) -> Propose:
        return self.propose


def library_attacks(
    name: str, surrogate: Surrogate, outputs: OutputsByLabel, levels: int
) -> list[Attack]:
    """The attack as it is and with zqba's shaping, both from one run with its defaults."""
    attack = LIBRARY[name](Framed(surrogate), device=surrogate.device, eps=levels / 255)

    @lru_cache(maxsize=64)
    def change(pictures: tuple[Picture, ...]) -> Tensor:
        inputs = stack(p.raster for p in pictures).to(surrogate.device).contiguous() / 255
        labels = torch.tensor([outputs[p.label] for p in pictures], device=surrogate.device)
        return (attack(inputs, labels) - inputs).detach().cpu()

    def propose(batch: Batch, _kit: Kit, *, shaped: bool) -> Proposal:
        return Proposal(change(tuple(batch.pictures)) * (shaping(batch.pixels) if shaped else 1))

    return [
        LibraryAttack(name + suffix, "", "", propose=partial(propose, shaped=shaped))
        for suffix, shaped in (("", False), (", shaped", True))
    ]
