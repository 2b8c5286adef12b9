"""`zqba.check`"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from zqba.app.inputs import list_images, load_targets
from zqba.app.options import CheckOptions
from zqba.app.signatures import with_options
from zqba.core.images import Label, Size
from zqba.data import sample_sizes
from zqba.evaluation.checks import examine
from zqba.evaluation.checks.sample import Sample
from zqba.models.model import Model


@dataclass(frozen=True)
class TargetCheck:
    """How zqba reads one target, and what is probably wrong with it."""

    model: Model
    outputs: int
    label_outputs: Mapping[Label | None, int]
    sampled: int
    clean_accuracy: float | None  # On the sample. None without labels.
    problems: Sequence[str]  # Any of these stops `evaluate`.
    warnings: Sequence[str]
    thresholds: Mapping[int, float]  # By output, for a binary or multi-label model.


@dataclass(frozen=True)
class Check:
    """What `check` found.

    Attributes:
        name: What the set of images is called.
        images: How many images it has.
        sizes: The (height, width) of a few of them, the most common first.
        targets: For each target, its `model`, `clean_accuracy`, `problems` and `warnings`.

    Example:
        >>> zqba.check("photos", "model.py:build").targets[0].clean_accuracy
        1.0
    """

    name: str
    images: int
    sizes: Sequence[Size]
    targets: Sequence[TargetCheck]

    @property
    def problems(self) -> list[str]:
        """What would stop `evaluate`, for all the targets. Each names its cause and its fix."""
        return [problem for target in self.targets for problem in target.problems]


@with_options(CheckOptions)
def check(options: CheckOptions) -> Check:
    """Tries each target on a few clean images, to find a wrong setup before a long run does.

    Returns:
        How zqba reads the images and each target, and any problems that it found.

    Raises:
        InputError: If the images or a target cannot be loaded, or a label matches no output.

    Example:
        >>> zqba.check("photos", "model.py:build").problems
        []
    """
    _, images = list_images(options)
    checked = []
    for target, outputs in load_targets(options, images).items():
        findings = examine(sample := Sample(target, images, outputs))
        accuracy = sample.accuracy if sample.labelled else None
        setup = target.model, target.outputs, outputs, len(sample), accuracy
        checked.append(TargetCheck(*setup, *findings, target.decision.thresholds))
    sizes = [size for size, _ in Counter(sample_sizes(images)).most_common()]
    return Check(images.name, len(images), sizes, checked)
