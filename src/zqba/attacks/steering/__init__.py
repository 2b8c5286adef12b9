"""How `refined` turns the sum of its gradients into a change that makes the most of the budget."""

from typing import Protocol

from zqba.core.tensors import Levels, Maps


class Steering(Protocol):
    direction: Maps  # The best so far, on any scale.

    def change(self) -> Levels:
        """Returns about the change that the budget would make of `direction`."""

    def follow(self, descent: Maps, step: int, /) -> None:
        """Updates `direction`, given the sum of `step` gradients, with their signs reversed."""
