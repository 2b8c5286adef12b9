"""The forms that an attack's function can have."""

from collections.abc import Sequence
from typing import Protocol

from zqba.attacks.config import AttackConfig
from zqba.attacks.oracle import Oracle
from zqba.budget import Proposal
from zqba.core.images import Batch, Picture
from zqba.core.tensors import Maps, Pixels


class ZeroQueryAttack(Protocol):
    def __call__(self, batch: Batch, config: AttackConfig, /) -> Proposal | Pixels:
        """Proposes a direction for each image. Only one that ignores the budget returns pixels."""


class SurrogateAttack(Protocol):
    def __call__(self, pictures: Sequence[Picture], config: AttackConfig, /) -> Sequence[Maps]:
        """Returns each picture's direction. Pictures of all sizes can share a surrogate's pass."""


class QueryAttack(Protocol):
    def __call__(self, batch: Batch, config: AttackConfig, oracle: Oracle, /) -> Pixels:
        """Returns the best pixels that it found for each image, within the budget."""
