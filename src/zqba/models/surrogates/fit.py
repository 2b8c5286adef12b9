"""How well a surrogate knows the user's classes, which decides what a failed attack can mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

# How far a surrogate must get from guessing towards being always right.
LEAST_SKILL = 0.5
POOR_FIT = (
    "The surrogates fit these classes too poorly for a low success rate to mean anything: a "
    "target that withstands this test may still be fragile. Check the labels, add images, or "
    "give --surrogate a model that was trained on these classes."
)
UNMEASURED_FIT = (
    "There are too few labelled images to tell whether the surrogates fit these classes, so a "
    "low success rate means nothing here. Give at least 5 images each of two classes or more."
)
POOR_CHOSEN_FIT = (
    "No surrogate is known to tell the classes of --from and --toward from the others, so a low "
    "success rate means nothing here. Give at least 5 images of each, check their labels, or give "
    "--surrogate a model that was trained on these classes."
)
UNLABELLED_FIT = (
    "Without labels, nothing shows whether they see what a target does, so a low success rate "
    "means little."
)


@dataclass(frozen=True)
class SurrogateFit:
    """How one surrogate was given the user's classes, and how well it tells them apart.

    Attributes:
        surrogate: Its name.
        method: "own" if its outputs were the classes already, "head" if it got a new linear head,
            "trained" if it was trained from scratch, and "unlabelled" if there were no labels.
        accuracy: On images that it was not fitted to. None where that cannot be measured.
        images: How many images that accuracy was measured on.
        classes: How many classes it had to choose from.
        chosen_accuracy: Its lowest accuracy on any class that `from_class` or `toward` named. It is
            0 for a class with under five images, and None if no class was named.

    Example:
        >>> zqba.SurrogateFit("resnet18", "head", accuracy=0.9, images=300, classes=3).is_good
        True
    """

    surrogate: str
    method: Literal["own", "head", "trained", "unlabelled"]
    accuracy: float | None = None
    images: int = 0
    classes: int = 0
    chosen_accuracy: float | None = None

    @property
    def is_good(self) -> bool:
        """Whether the accuracy is at least halfway from guessing to 100%, and more than luck."""
        if self.accuracy is None or self.classes < 2:
            return False
        chance = 1 / self.classes
        # Guessing alone gets this far above chance about one time in forty.
        luck = 2 * (chance * (1 - chance) / self.images) ** 0.5
        return bool(_is_skilled(self.accuracy, self.classes) and self.accuracy - chance >= luck)


def describe_fits(fits: Sequence[SurrogateFit]) -> str:
    """Returns a sentence that names the surrogates and gives their accuracies."""
    if all(fit.accuracy is None for fit in fits):
        names = f"Surrogates: {', '.join(fit.surrogate for fit in fits)}."
        unlabelled = all(fit.method == "unlabelled" for fit in fits)
        return f"{names} {UNLABELLED_FIT}" if unlabelled else names
    scores = (
        f"{fit.surrogate} {fit.accuracy:.0%} of {fit.images:,}"
        for fit in fits
        if fit.accuracy is not None
    )
    return f"Surrogates' accuracy on images that they were not fitted to: {', '.join(scores)}."


def doubt_about(fits: Sequence[SurrogateFit]) -> str | None:
    """Returns a warning if the images have labels and no surrogate is known to fit them."""
    if all(fit.method == "unlabelled" for fit in fits):
        return None
    if good := [fit for fit in fits if fit.is_good]:
        return None if any(map(_knows_chosen_classes, good)) else POOR_CHOSEN_FIT
    return POOR_FIT if any(fit.accuracy is not None for fit in fits) else UNMEASURED_FIT


def _knows_chosen_classes(fit: SurrogateFit) -> bool:
    """A good mean over many classes can hide that two of them are confused."""
    return fit.chosen_accuracy is None or _is_skilled(fit.chosen_accuracy, fit.classes)


def _is_skilled(accuracy: float, classes: int) -> bool:
    chance = 1 / classes
    return accuracy - chance >= LEAST_SKILL * (1 - chance)
