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
from zqba.evaluation.hardening.job import HardeningJob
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
        skipped: The `id` of each image that could not be read, with the `reason`.

    Example:
        >>> hardened = zqba.harden("photos", "model.py:trainable", epochs=1)  # doctest: +SKIP
        >>> hardened.table[0].test  # doctest: +SKIP
        'Clean'
    """

    model: Model
    table: Sequence[HardeningTest]
    images: int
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
    _require_another_file(options)
    with reserve_output(HARDENED, options.output) as output:
        require_trainable(model := load_model(options.model, options.device))
        whole_set, images = training_images(options.images, options)
        if not (labels := whole_set.classes()):
            raise InputError(
                "Hardening needs labels. Put each class in a folder, or give --labels."
            )
        original = Target(model, first_picture(images).raster, runtime, labels)
        outputs = match_task(labels, original.model, original.outputs, images.positional_classes)
        _check(original, images, outputs)

        named = [each for each in as_list(options.surrogate) if each != AUTO]
        sample = first_picture(images).raster
        records = [Runner(each, sample, runtime).record() for each in named]
        journal = open_journal(options, images, output, model=original.record(), surrogate=records)
        job = HardeningJob(
            *(original, outputs, images, config, runtime, journal),
            epochs=options.epochs or defaults.HARDENING_EPOCHS,
            mirror=mirrors(options.images, options),
            progress=options.progress,
        )
        hardened = job.run(named)
        if output:
            save_hardened(hardened, output.path)
    assert hardened.hardening is not None
    return Hardened(
        hardened, hardened.hardening.table, hardened.hardening.images, job.stream.skipped
    )


def _require_another_file(options: HardenOptions) -> None:
    """A model that was hardened before is a file that -o could otherwise replace."""
    if options.output is None or not isinstance(options.model, str | os.PathLike):
        return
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
    if absent := original.outputs - len(set(outputs.values())):
        doubts.append(
            f"{absent:,} of the {original.outputs:,} classes of {original.name} have no images "
            "here, so hardening will teach it never to answer them. Add images of every class."
        )
    for message in doubts:
        warnings.warn(message, SetupWarning, stacklevel=4)
