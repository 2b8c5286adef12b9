"""`zqba.harden`"""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from zqba.app.api.train import mirrors, training_images, training_runtime
from zqba.app.inputs import as_list, budget_of
from zqba.app.jobs import open_journal, reserve_output
from zqba.app.options import HardenOptions
from zqba.app.signatures import with_options
from zqba.attacks.config import AttackConfig
from zqba.core import defaults
from zqba.core.errors import InputError, SetupWarning, Skipped
from zqba.core.storage.locking import output_path
from zqba.data import Images, first_picture
from zqba.evaluation.checks import examine
from zqba.evaluation.checks.sample import Sample
from zqba.evaluation.hardening.job import harden_model
from zqba.evaluation.hardening.task import HardeningTask
from zqba.models.hardening import HARDENED, HardeningTest
from zqba.models.model import Model
from zqba.models.outputs.classes import OutputsByLabel
from zqba.models.outputs.label_matching import match_task
from zqba.models.runner import Runner
from zqba.models.sources import load_model
from zqba.models.sources.hardened_file import save_hardened
from zqba.models.sources.settings import split_settings
from zqba.models.target import Target
from zqba.training.surrogates import AUTO
from zqba.training.trainees import require_trainable


@dataclass(frozen=True)
class Hardened:
    """What `harden` made.

    Attributes:
        model: The hardened copy, which can be given wherever a model can. Its module is `network`.
        table: A row for each `test`, with the accuracy `before` and `after`, in 0..1.
        images: How many held-out images those are measured on.
        caveats: Sentences on what the table does not show.
        skipped: The `id` of each image that could not be read, with the `reason`.

    Example:
        >>> zqba.harden("photos", "model.py:trainable", epochs=1).table[0].before
        1.0
    """

    model: Model
    table: Sequence[HardeningTest]
    images: int
    caveats: Sequence[str]
    skipped: Sequence[Skipped] = field(repr=False)


@with_options(HardenOptions)
def harden(options: HardenOptions) -> Hardened:
    """Fine-tunes a copy of a model on clean and attacked images, and tests it on held-out ones.

    This defends against changes that are made on other networks. It does not stop an attacker who
    has the new weights, or who can query the model. `batch_size` is the number of images in a step.

    Returns:
        The hardened model, with its accuracy before and after.

    Raises:
        InputError: If an argument is wrong, the model cannot be trained, or training diverges.

    Example:
        >>> hardened = zqba.harden("photos", "model.py:trainable", epochs=1)
        >>> [row.test for row in hardened.table][:2]
        ['Clean', 'Unseen surrogates']
    """
    runtime, config = training_runtime(options), AttackConfig(budget_of(options), options.seed)
    if AUTO in (named := as_list(options.surrogate)):
        raise InputError(
            "auto's surrogates are kept for testing the result. Leave --surrogate out."
        )
    _check_output(options)
    with reserve_output(HARDENED, options.output) as output:
        require_trainable(model := load_model(options.model, options.device))
        whole_set, images = training_images(options.images, options)
        if not (labels := whole_set.classes()):
            raise InputError(
                "Hardening needs labels. Put each class in a folder, or give --labels."
            )
        sample = first_picture(images).raster
        original = Target(model, sample, runtime, labels)
        outputs = match_task(labels, original.model, original.outputs, images.positional_classes)
        _check(original, images, outputs)

        records = [Runner(each, sample, runtime).record() for each in named]
        journal = open_journal(options, images, output, model=original.record(), surrogate=records)
        task = HardeningTask(
            original=original,
            outputs=outputs,
            images=images,
            config=config,
            runtime=runtime,
            journal=journal,
            epochs=options.epochs or defaults.HARDENING_EPOCHS,
            mirror=mirrors(options.images, options),
            progress=options.progress,
        )
        hardened = harden_model(task, named)
        if output:
            save_hardened(hardened, output.path)
    record = hardened.hardening
    assert record is not None
    return Hardened(hardened, record.table, record.images, record.caveats, task.stream.skipped)


def _check_output(options: HardenOptions) -> None:
    if options.output is None:
        return
    if output_path(options.output).suffix.lower() != ".safetensors":
        raise InputError("The weights are written as safetensors. End -o with .safetensors.")
    if not isinstance(options.model, str | os.PathLike):
        return
    # A model that was hardened before is a file that -o could otherwise replace.
    name, settings = split_settings(os.fspath(options.model))
    files = name, name.partition(":")[2], settings.get("weights", "")
    if output_path(options.output).resolve() in (Path(f).expanduser().resolve() for f in files):
        raise InputError("-o is the model's own file, which stays as it is. Give another name.")


def _check(original: Target, images: Images, outputs: OutputsByLabel) -> None:
    """Training would hide a wrong setup, and the weights would then fail in the user's own code."""
    findings = examine(Sample(original, images, outputs))
    if findings.problems:
        raise InputError(findings.problems[0])
    doubts = list(findings.warnings)
    count = original.inspection.scores.outputs
    if absent := count - len(set(outputs.values())):
        doubts.append(
            f"{absent:,} of the {count:,} classes of {original.name} have no images here, so the "
            "hardened model will get them wrong. Add images of every class that you need."
        )
    for message in doubts:
        warnings.warn(message, SetupWarning, stacklevel=4)
