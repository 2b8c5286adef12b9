"""The table of attacks, and what each one needs.

`protocol.py` has the forms of their functions. Nothing heavy is imported here, so the command lists
the attacks at once.
"""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Attack:
    """An entry in the table.

    Attributes:
        function: "file:name" in this package.
        needs_bank: The attack whose kind of bank it gets as `config.bank`, if any.
        needs_surrogates: Whether it gets `config.surrogates`, which are slow to fit.
        needs_queries: Whether it gets an `Oracle` as a third argument, and returns finished pixels.
            It then runs anew for each target.
        aims: Whether it follows the criterion, and so can aim at a class.
        control: Whether it knows nothing of any model, and runs beside the others for comparison.
        keeps_budget: If false, it returns finished pixels, which are not held to the budget.
    """

    name: str
    summary: str
    function: str
    needs_bank: Literal["zqba", "learned"] | None = None
    needs_surrogates: bool = False
    needs_queries: bool = False
    aims: bool = False
    control: bool = False
    keeps_budget: bool = True

    @property
    def can_be_swept(self) -> bool:
        return self.keeps_budget and not self.needs_queries

    @property
    def runs_models(self) -> bool:
        """Whether its function is a `SurrogateAttack`."""
        return self.needs_surrogates

    def load(self) -> Callable[..., Any]:
        function: Callable[..., Any] = pkgutil.resolve_name(f"{__name__}.{self.function}")
        return function


ATTACKS = {
    attack.name: attack
    for attack in (
        Attack(
            "refined",
            "The strongest: gradient steps on surrogates fitted to your classes",
            "refined:refined",
            needs_bank="learned",
            needs_surrogates=True,
            aims=True,
        ),
        Attack(
            "learned",
            "An optimised pattern; no model runs",
            "learned:learned",
            needs_bank="learned",
        ),
        Attack("zqba", "The paper's attack, held to the budget", "paper:zqba", needs_bank="zqba"),
        Attack(
            "zqba-released",
            "The authors' arithmetic exactly; ignores the budget",
            "paper:zqba_released",
            needs_bank="zqba",
            keeps_budget=False,
        ),
        Attack("noise", "Control: Gaussian noise", "controls:noise", control=True),
        Attack("checkerboard", "Control: a checkerboard", "controls:checkerboard", control=True),
        Attack(
            "square",
            "Needs --queries: random search",
            "square:square",
            needs_queries=True,
            aims=True,
        ),
        Attack(
            "zoo", "Needs --queries: finite differences", "zoo:zoo", needs_queries=True, aims=True
        ),
    )
}
