"""`zqba.check`"""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from zqba.app.api.targets import ready_targets
from zqba.core.images import Label, Size
from zqba.data import LabelsLike, open_images, sample_sizes
from zqba.evaluation.checks import examine
from zqba.evaluation.checks.sample import Sample
from zqba.models.model import Model
from zqba.models.runtime import Runtime, torch_settings
from zqba.models.sources import ModelLike


@dataclass(frozen=True)
class TargetCheck:
    """What was understood of one target, and what is probably wrong."""

    model: Model
    outputs: int
    label_outputs: Mapping[Label | None, int]
    sampled: int
    clean_accuracy: float | None  # On the sample. None without labels.
    problems: Sequence[str]  # Any of these stops `evaluate`.
    warnings: Sequence[str]


@dataclass(frozen=True)
class Check:
    name: str
    images: int
    sizes: Sequence[Size]  # Of a few images, the most common first.
    targets: Sequence[TargetCheck]

    @property
    def problems(self) -> list[str]:
        return [problem for target in self.targets for problem in target.problems]


@torch_settings()
def check(
    images: Any,
    target: ModelLike | Sequence[ModelLike],
    *,
    data: str | os.PathLike[str] | None = None,
    labels: LabelsLike | None = None,
    bits: int | None = None,
    use_labels: bool = True,
    limit: int | None = None,
    batch_size: int | None = None,
    device: str | None = None,
) -> Check:
    """Tries each target on a few clean images. The arguments are those of `evaluate`."""
    opened = open_images(images, labels, limit, use_labels=use_labels, data=data, bits=bits)
    checked = []
    for ready, outputs in ready_targets(target, opened, Runtime(device, batch_size)).items():
        sample = Sample(ready, opened, outputs)
        found = examine(sample)
        accuracy = sample.accuracy if sample.labelled else None
        check_summary = ready.model, ready.outputs, outputs, len(sample), accuracy
        checked.append(TargetCheck(*check_summary, found.problems, found.warnings))
    sizes = [size for size, _ in Counter(sample_sizes(opened)).most_common()]
    return Check(opened.name, len(opened), sizes, checked)
