"""Giving the user's own attacks their place in a run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from torch import Tensor

from zqba.attacks import ATTACKS
from zqba.attacks.config import AttackConfig
from zqba.attacks.own import OwnAttack
from zqba.core.defaults import WHITE_BOX_ATTACK
from zqba.core.images import Picture
from zqba.evaluation.adversary import Adversary
from zqba.evaluation.harness import Targets
from zqba.models.eval_mode import eval_mode
from zqba.models.identity import share_weights, weights_of
from zqba.models.runner import Runner


@dataclass(frozen=True, eq=False)
class OwnAdversary(Adversary):
    """zqba cannot see inside such an attack, so it goes by a trial on one image.

    Attributes:
        response: A hash of that image once attacked, which tells one attack from another.
        weights: Those of the torch modules that the attack called.
    """

    attack: OwnAttack
    response: str = ""
    weights: Sequence[Tensor] = ()

    def is_white_box_for(self, target: Runner) -> bool:
        return bool(target.weights) and set(target.weights) <= set(self.weights)

    def surrogates_related_to(self, target: Runner) -> list[str]:
        related = share_weights(self.weights, target.weights)
        return [f"the model of {self.attack.name}"] if related else []

    def record(self) -> dict[str, Any]:
        return super().record() | {"response": self.response}


def own_adversaries(
    calls: Sequence[Callable[..., Any]], config: AttackConfig, targets: Targets, trial: Picture
) -> Iterator[OwnAdversary]:
    """Tries each attack once. Its labels are numbered as the first target's outputs are."""
    (first, outputs), taken = next(iter(targets.items())), {*ATTACKS, WHITE_BOX_ATTACK}
    for call in calls:
        own = getattr(call, "__name__", type(call).__name__)
        names = (own if number == 1 else f"{own} #{number}" for number in count(1))
        taken.add(name := next(name for name in names if name not in taken))
        attack = OwnAttack(name, "", "", call=call, decision=first.decision, outputs=outputs)
        with eval_mode() as called:
            (attacked,) = OwnAdversary(attack, config).perturb([trial]).pictures
            weights = weights_of(called)
        yield OwnAdversary(attack, config, attacked.digest, weights)
