"""The attacks there are. An `Attack` cannot reach a target: all that it gets is a `AttackConfig`.

This file stays free of heavy imports, so that the command can list the attacks at once.
"""

import pkgutil
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from zqba.core.errors import InputError

if TYPE_CHECKING:
    from zqba.attacks.config import Propose, Query


@dataclass(frozen=True)
class Attack:
    name: str
    summary: str
    function: str  # "module:name" in this package.
    bank_of: Literal["zqba", "learned"] | None = None  # The attack whose kind of bank it uses.
    needs_surrogate: bool = False
    control: bool = False
    keeps_budget: bool = True

    def load(self) -> "Propose":
        propose: Propose = pkgutil.resolve_name(f"{__name__}.{self.function}")
        return propose


@dataclass(frozen=True)
class QueryAttack(Attack):
    """It also gets an `Oracle`, so it is run anew for each target."""

    def load_query(self) -> "Query":
        query: Query = pkgutil.resolve_name(f"{__name__}.{self.function}")
        return query


ATTACKS = {
    attack.name: attack
    for attack in (
        Attack(
            "refined",
            "The strongest: gradient steps on surrogates fitted to your classes",
            "refined:refined",
            bank_of="learned",
            needs_surrogate=True,
        ),
        Attack(
            "learned", "An optimised pattern; no model runs", "learned:learned", bank_of="learned"
        ),
        Attack("zqba", "The paper's attack, held to the budget", "paper:zqba", bank_of="zqba"),
        Attack(
            "zqba-released",
            "The authors' arithmetic exactly; ignores the budget",
            "paper:zqba_released",
            bank_of="zqba",
            keeps_budget=False,
        ),
        Attack("noise", "Control: Gaussian noise", "controls:noise", control=True),
        Attack("checkerboard", "Control: a checkerboard", "controls:checkerboard", control=True),
        QueryAttack("square", "Baseline that needs --queries: random search", "square:square"),
        QueryAttack("zoo", "Baseline that needs --queries: finite differences", "zoo:zoo"),
    )
}


def attack_named(name: str) -> Attack:
    if name not in ATTACKS:
        raise InputError(f"There is no attack {name!r}. Choose from {', '.join(ATTACKS)}.")
    return ATTACKS[name]
