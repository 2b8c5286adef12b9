"""The two forms that an attack's function can have."""

from typing import Protocol

from zqba.attacks.config import AttackConfig
from zqba.attacks.oracle import Oracle
from zqba.budget import Proposal
from zqba.core.images import Batch
from zqba.core.tensors import Pixels


class ZeroQueryAttack(Protocol):
    def __call__(self, batch: Batch, config: AttackConfig, /) -> Proposal | Pixels:
        """Proposes a direction for each image. Only one that ignores the budget returns pixels."""


class QueryAttack(Protocol):
    def __call__(self, batch: Batch, config: AttackConfig, oracle: Oracle, /) -> Pixels:
        """Returns the best pixels that it found for each image, within the budget."""
