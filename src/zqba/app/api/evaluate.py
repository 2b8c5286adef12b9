"""`zqba.evaluate`"""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from zqba.app.api.arming import (
    BankLike,
    arm,
    defences_named,
    one_or_more,
    open_bank,
    strongest_attacks,
    with_surrogates,
)
from zqba.app.api.jobs import open_journal, recorded, versions, with_plain_numbers
from zqba.app.api.planning import rounds_of, sweep_rounds, white_box_rounds
from zqba.app.api.targets import (
    describe_target,
    ready_targets,
    require_local,
    require_sound,
    with_defences,
)
from zqba.app.cluster import cluster_at, stream_on
from zqba.attacks import ATTACKS
from zqba.attacks.config import AttackConfig
from zqba.budget import Budget
from zqba.core import defaults
from zqba.core.errors import require_positive
from zqba.core.resuming import NO_JOURNAL
from zqba.core.storage.folders import RUN_FOLDER
from zqba.core.storage.locking import output_path
from zqba.data import LabelsLike, open_images
from zqba.evaluation.duration import announce_duration
from zqba.evaluation.plan import Plan, Targets
from zqba.evaluation.reports.run_folder import write_run
from zqba.evaluation.results.run import Run
from zqba.evaluation.scoring import score
from zqba.models.runtime import Runtime, torch_settings
from zqba.models.sources import ModelLike
from zqba.models.target import bare_targets
from zqba.training.surrogates import Ensemble


@with_plain_numbers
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
    bits: int | None = None,
    use_labels: bool = True,
    defence: str | Sequence[str] | None = None,
    sweep: bool = False,
    white_box: bool = False,
    controls: bool = True,
    checks: bool = True,
    min_ssim: float = defaults.MIN_SSIM,
    max_linf: int = defaults.MAX_LINF,
    steps: int | None = None,
    weight: float = defaults.WEIGHT,
    select: defaults.Selection = "random",
    queries: int | None = None,
    seed: int = 0,
    limit: int | None = None,
    batch_size: int | None = None,
    device: str | None = None,
    precision: defaults.Precision = "auto",
    ray: str | None = None,
    progress: bool = True,
) -> Run:
    """Measures how much accuracy each target loses to each attack, and in the worst case.

    Args:
        images: A path, a name such as "cifar10:test", an array, a tensor, a list of images or
            an indexable dataset.
        target: One model or a list. Each is a name such as "timm:resnet50.a1_in1k", a module or
            callable from RGB in 0..1 to scores, or a `Model`.
        attack: One name or a list. By default "refined" and "learned", and with a bank of the
            paper's maps also "zqba".
        bank: A `Bank`, or the path of one. Without a learned one, the shipped one is used.
        surrogate: One model or a list, for the attack "refined". By default "auto": pretrained
            backbones, downloaded once and fitted to the classes of `images`. A model that you
            name is fitted too, unless its outputs are those classes.
        output: The run folder to write, if any. With it, a stopped call goes on when repeated.
        data: The folder that holds named datasets, or the images that a Parquet file points to.
            Without it, named datasets are downloaded once.
        labels: The path of a CSV table or, for images in memory, a number or name for each.
        bits: How many bits the data has in 16-bit files that do not declare it.
        use_labels: If false, or if there are none, targets are scored against their own clean
            predictions.
        defence: One such as "jpeg:75", or a list. Each target is also measured behind each.
        sweep: Also measure at SSIM floors from 0.99 to 0.90.
        white_box: Also run "refined" on each target itself, where it gives gradients.
        controls: Also run noise and a checkerboard at the same budget.
        checks: Stop early where `check` would find a problem.
        min_ssim: The lowest SSIM that an attacked image may have.
        max_linf: The most that any value may move, in 8-bit levels.
        steps: The passes of each surrogate that "refined" spends on an image. By default 10 or,
            with "auto", as many as make about 25 for its backbones together.
        weight: The weight of the map in the paper's attacks.
        select: How the paper's attacks choose a map.
        queries: The most that "square" and "zoo" may ask a target about one image.
        seed: With an image's id, fixes every random choice for that image.
        limit: Attack and score only this many images. Surrogates are still fitted on a sample of
            them all, so that a shorter test is not a weaker one.
        batch_size: Images per pass of a model. By default, what suits the model and device.
        device: Such as "cpu" or "cuda:1". By default, CUDA where there is one.
        precision: "auto" lets surrogates run in bfloat16 where that is faster.
        ray: The address of a Ray cluster to do the work, such as "auto".
        progress: Say how long it will take, and show a bar, on standard error.
    """
    arguments = recorded(locals())
    folder = None if output is None else output_path(output)
    # First of all, so that an earlier run in the folder cannot pass for this one, however it fails.
    with RUN_FOLDER.claim(folder) if folder else nullcontext() as workspace:
        require_positive("--steps", steps)
        settings = AttackConfig(
            Budget(min_ssim, max_linf), seed, weight=weight, select=select, queries=queries
        )
        cluster, given_bank = cluster_at(ray, device), open_bank(bank)
        runtime, defences = Runtime(device, batch_size, precision), defences_named(defence)
        listed = open_images(images, labels, use_labels=use_labels, data=data, bits=bits)
        opened = open_images(listed, limit=limit)
        ensemble = Ensemble(one_or_more(surrogate), listed, runtime, seed, progress=progress)
        names = one_or_more(attack) or strongest_attacks(given_bank)
        names += [name for name, known in ATTACKS.items() if known.control and controls]

        def vet(bare: Targets) -> None:
            if queries:
                require_local(bare, "Run square and zoo on a local copy of the model.")
            if cluster:
                require_local(bare, "Leave --ray out, or give a copy of the model.")
            if checks:
                require_sound(bare, opened)

        def prepare(*, first: bool = False) -> Plan:
            config = replace(settings, bank=open_bank(bank), steps=steps or settings.steps)
            crafters = arm(names, config, opened, runtime)
            bare = ready_targets(target, opened, runtime)
            if first:  # Before the surrogates are fitted, so that a wrong setup fails at once.
                vet(bare)
            targets = with_defences(bare, defences)
            informed = white_box_rounds(targets, config, opened, runtime) if white_box else []
            crafters = with_surrogates(crafters, ensemble, steps)
            rounds = [played for each in crafters for played in rounds_of(each, list(targets))]
            rounds += informed
            return Plan(targets, [*rounds, *(sweep_rounds(rounds) if sweep else ())])

        plan, journal = prepare(first=True), NO_JOURNAL
        if progress and not cluster:
            announce_duration(plan.rounds, opened)
        if workspace:
            # By their records and not their settings, so that a longer time-out keeps the work.
            models = [describe_target(ready, opened) for ready in bare_targets(plan.targets)]
            attacks = [played.crafter.record() for played in plan.rounds]
            records = {"target": models, "attacks": attacks, "fitted_to": ensemble.digest}
            journal = open_journal(workspace, arguments, opened, **records)
        options = {"progress": progress, "journal": journal, "sizes": plan.shard_sizes}
        run = score(stream_on(cluster, prepare, opened, "Evaluating", **options), plan)
        origin = {"fitted_to": ensemble.digest, "arguments": arguments, "versions": versions()}
        run = replace(run, settings={**run.settings, "absences": list(listed.absences), **origin})
        if folder:
            write_run(run, journal.files)
            RUN_FOLDER.publish(journal.files, folder)
        return run
