"""One measurement: what is asked, and what comes back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from zqba.core import defaults

RELEASED = "zqba-released"
PAPER_ATTACKS = RELEASED, "zqba"
GAUSSIAN = "gaussian"  # Maps of pure noise, which go through an attack as real ones do.
REFERENCE_NETWORK = "resnet18"  # That of Tables 4 to 6.
# The released code guides nn.ReLU alone, which these networks do not have.
UNGUIDED_WHEN_RELEASED = ("mobilenetv2", "efficientnet-b2")


@dataclass(frozen=True)
class Maps:
    dataset: str
    network: str
    kind: str


@dataclass(frozen=True)
class Trial:
    dataset: str
    target: str
    attack: str
    maps: Maps | None = None
    weight: float = defaults.WEIGHT
    select: defaults.Selection = "random"
    min_ssim: float = defaults.MIN_SSIM
    max_linf: int = defaults.MAX_LINF
    queries: int | None = None
    few_images: bool = False  # Only those that a long query attack has time for.

    def with_maps(self, kind: str) -> "Trial":
        assert self.maps is not None
        # Noise is the same whichever network it stands in for, and is measured once.
        network = self.target if kind == GAUSSIAN else self.maps.network
        return replace(self, maps=Maps(self.maps.dataset, network, kind))


@dataclass(frozen=True)
class Outcome:
    """Accuracies are in %."""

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
    def drop(self) -> float:
        return self.clean_accuracy - self.accuracy


def paper_trial(
    dataset: str, target: str, attack: str, surrogate: str | None = None, source: str | None = None
) -> Trial:
    """With maps from the target itself, unless another network or source dataset is named."""
    surrogate = surrogate or target
    unguided = attack == RELEASED and surrogate in UNGUIDED_WHEN_RELEASED
    maps = Maps(source or dataset, surrogate, "gradient" if unguided else "guided")
    return Trial(dataset, target, attack, maps)
