"""What `zqba check` prints."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from zqba.app.api.check import Check, TargetCheck

SHOWN = 3


def lines(check: Check) -> Iterator[str]:
    sizes = [f"{height}x{width}" for height, width in check.sizes]
    yield f"{check.name}: {check.images:,} images, of {_first(sizes)} (height x width)"
    for target in check.targets:
        yield ""
        model = target.model
        yield f"{model.name}: {target.outputs:,} outputs"
        yield f"  Preprocessing   {model.input_in_words()}"
        if model.output is not None:
            yield f"  Scores          output={model.output}"
        if model.output_subset:
            subset = _first(list(map(str, model.output_subset)))
            yield f"  Classes         only those listed are scored: its own outputs {subset}"
        if target.thresholds:
            yield f"  Says yes        {_thresholds(target)}"
        if target.clean_accuracy is None:
            yield "  Labels          none, so a run measures agreement with the clean predictions"
        else:
            yield f"  Labels          {len(target.label_outputs):,} classes: {_mapping(target)}"
            yield f"  Clean accuracy  {target.clean_accuracy:.0%} on a sample of {target.sampled}"
        yield from (f"  Warning         {warning}" for warning in target.warnings)
        if not target.problems:
            yield "  No problem found"


def _thresholds(target: TargetCheck) -> str:
    above = [f"to {_output(target, n)} above {at:g}" for n, at in target.thresholds.items()]
    return _first(above) + ", each by itself" * target.model.is_multilabel


def _mapping(target: TargetCheck) -> str:
    pairs = sorted(target.label_outputs.items(), key=lambda pair: pair[1])
    return _first([f"{label} is {_output(target, output)}" for label, output in pairs])


def _output(target: TargetCheck, output: int) -> str:
    names = target.model.classes or ()
    name = f" ({names[output].partition(',')[0]})" if len(names) == target.outputs else ""
    return f"output {output}{name}"


def _first(items: list[str]) -> str:
    return ", ".join(items[:SHOWN]) + " and others" * (len(items) > SHOWN)
