"""`zqba.evaluate`"""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from zqba import defaults
from zqba.attacks import ATTACKS
from zqba.attacks.kit import Kit
from zqba.budget import Budget
from zqba.datasets import LabelsLike, Stream, open_images
from zqba.errors import InputError
from zqba.evaluation.scoring import score
from zqba.models.devices import torch_settings
from zqba.models.running import Running
from zqba.models.sources import ModelLike
from zqba.outputs import RUN_FOLDER
from zqba.reports.run_folder import write_run
from zqba.results import Run
from zqba.verbs.arming import BankLike, arm, one_or_more, open_bank, strongest_attacks
from zqba.verbs.targets import ready_targets, require_sound


@torch_settings()
def evaluate(
    images: Any,
    target: ModelLike | Sequence[ModelLike],
    *,
    attack: str | Sequence[str] | None = None,
    bank: BankLike | None = None,
    surrogate: ModelLike | Sequence[ModelLike] | None = None,
    output: str | os.PathLike[str] | None = None,
    data: str | os.PathLike[str] | None = None,
    labels: LabelsLike | None = None,
    use_labels: bool = True,
    controls: bool = True,
    checks: bool = True,
    min_ssim: float = defaults.MIN_SSIM,
    max_linf: int = defaults.MAX_LINF,
    steps: int = defaults.REFINING_STEPS,
    weight: float = defaults.WEIGHT,
    select: defaults.Selection = "random",
    queries: int | None = None,
    seed: int = 0,
    limit: int | None = None,
    batch_size: int | None = None,
    device: str | None = None,
    precision: defaults.Precision = "auto",
    progress: bool = True,
) -> Run:
    """Measures how much accuracy each target loses to each attack.

    Args:
        images: A path, a name such as "cifar10:test", an array, a tensor, a list of images or
            an indexable dataset.
        target: One model or a list. Each is a name such as "timm:resnet50.a1_in1k", a module or
            callable from RGB in 0..1 to scores, or a `Model`.
        attack: One name or a list. By default, the strongest that the other arguments allow.
        bank: A `Bank`, or the path of one. Without a learned one, the shipped one is used.
        surrogate: One model or a list, for the attack "refined".
        output: The run folder to write, if any.
        data: The folder that holds named datasets. Without it, they are downloaded once.
        labels: The path of a CSV table or, for images in memory, a number or name for each.
        use_labels: If false, or if there are none, targets are scored against their own clean
            predictions.
        controls: Also run noise and a checkerboard at the same budget.
        checks: Stop early where `check` would find a problem.
        min_ssim: The lowest SSIM that an attacked image may have.
        max_linf: The most that any value may move, in 8-bit levels.
        steps: The passes of each surrogate that "refined" spends on an image.
        weight: The weight of the map in the paper's attacks.
        select: How the paper's attacks choose a map.
        queries: The most that "square" and "zoo" may ask a target about one image.
        seed: With an image's id, fixes every random choice for that image.
        limit: Use only this many images.
        batch_size: Images per pass of a model. By default, what suits the model and device.
        device: Such as "cpu" or "cuda:1". By default, CUDA where there is one.
        precision: "auto" lets surrogates run in bfloat16 where that is faster.
        progress: Show a bar on standard error.
    """
    kit = Kit(Budget(min_ssim, max_linf), seed, weight, steps, open_bank(bank), select, queries)
    running = Running(device, batch_size, precision)
    surrogates = one_or_more(surrogate)
    names = one_or_more(attack) or strongest_attacks(kit.bank, bool(surrogates))
    names += [name for name, known in ATTACKS.items() if known.control and controls]
    opened = open_images(images, labels, limit, use_labels=use_labels, data=data)

    staged = nullcontext() if output is None else RUN_FOLDER.staged(Path(output).expanduser())
    with staged as folder:
        crafters = arm(names, kit, surrogates, opened, running)
        targets = ready_targets(target, opened, running)
        remote = [ready.name for ready in targets if ready.model.remote]
        if remote and queries:
            raise InputError(
                f"{remote[0]} is a server, which zqba uses only to score finished images. Run "
                "square and zoo on a local copy of the model."
            )
        if checks:
            require_sound(targets, opened)
        run = score(Stream(opened, "Evaluating", progress=progress), targets, crafters)
        if folder is not None:
            write_run(run, folder)
    return run
