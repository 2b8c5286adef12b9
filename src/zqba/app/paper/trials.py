"""One measurement: what is asked, and what comes back.

A finished measurement is stored under its trial's fields, so their names and order are a format.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from zqba.app.paper import published
from zqba.core import defaults

RELEASED = "zqba-released"
PAPER_ATTACKS = RELEASED, "zqba"
GAUSSIAN = "gaussian"  # Maps of pure noise, which go through an attack as real ones do.
REFERENCE_NETWORK = "resnet18"  # That of Tables 4 to 6.
# The released code guides nn.ReLU alone, which these networks do not have.
UNGUIDED_WHEN_RELEASED = ("mobilenetv2", "efficientnet-b2")


@dataclass(frozen=True)
class BankSpec:
    dataset: str
    network: str
    kind: str


@dataclass(frozen=True)
class Trial:
    dataset: str
    target: str
    attack: str
    maps: BankSpec | None = None
    weight: float = defaults.WEIGHT
    select: defaults.Selection = "random"
    min_ssim: float = defaults.MIN_SSIM
    max_linf: int = defaults.MAX_LINF
    queries: int | None = None
    few_images: bool = False  # Only those that a long query attack has time for.

    def with_maps(self, kind: str) -> Trial:
        assert self.maps is not None
        # Noise is the same whichever network it stands in for, and is measured once.
        network = self.target if kind == GAUSSIAN else self.maps.network
        return replace(self, maps=BankSpec(self.maps.dataset, network, kind))

    def with_attack(self, attack: str) -> Trial:
        """Switches to one of `PAPER_ATTACKS`, with the maps that it takes from this network."""
        assert self.maps is not None
        unguided = attack == RELEASED and self.maps.network in UNGUIDED_WHEN_RELEASED
        trial = self.with_maps("gradient") if unguided and self.maps.kind == "guided" else self
        return replace(trial, attack=attack)


@dataclass(frozen=True)
class Outcome:
    """What a trial found. Accuracies are in %."""

    images: int
    clean_accuracy: float
    accuracy: float
    ssim: float
    ssim_min: float
    white_box: bool
    right_before: str  # A 1 or a 0 for each image.
    right_after: str
    queries_to_fail: Sequence[int]  # For each image that a query attack left misclassified.

    @property
    def share_lost(self) -> float:
        return (self.clean_accuracy - self.accuracy) / (self.clean_accuracy or 1)


def paper_trial(
    dataset: str, target: str = REFERENCE_NETWORK, surrogate: str = "", source: str = ""
) -> Trial:
    """Attacks with the target's own guided maps, or those of another network or source dataset."""
    maps = BankSpec(source or dataset, surrogate or target, "guided")
    return Trial(dataset, target, "zqba", maps)


def default_trial(dataset: str, target: str) -> Trial:
    """Attacks with zqba's own default, whose surrogates see only the attacked images."""
    return Trial(dataset, target, "refined")


def transfer_trials(network: str) -> list[Trial]:
    """Returns the trials of one row of Table 3."""
    return [paper_trial(to, network, source=source) for source, to in published.TRANSFERS]


def one_query_trial(dataset: str, attack: str) -> Trial:
    epsilon = published.EPSILON[dataset]
    return Trial(dataset, REFERENCE_NETWORK, attack, min_ssim=0.0, max_linf=epsilon, queries=1)
