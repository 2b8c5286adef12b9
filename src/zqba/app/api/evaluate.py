"""`zqba.evaluate`"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

from zqba.app.cluster import check_address
from zqba.app.inputs import as_list, config_of, load_targets, runtime_of
from zqba.app.jobs import open_journal, open_stream, recorded, reserve_output, versions
from zqba.app.options import EvaluateOptions
from zqba.app.scope import Scope, resolve
from zqba.app.signatures import with_options
from zqba.attacks import ATTACKS
from zqba.attacks.config import AttackConfig
from zqba.core.criterion import output_of
from zqba.core.errors import InputError, SetupWarning
from zqba.core.label_sets import single_labels
from zqba.core.progress import say
from zqba.core.storage.folders import RUN_FOLDER
from zqba.data import Images, first_picture
from zqba.evaluation import planning
from zqba.evaluation.adversary import Adversary
from zqba.evaluation.attack_cache import AttackCache
from zqba.evaluation.checks import examine
from zqba.evaluation.checks.sample import Sample
from zqba.evaluation.duration import announce_duration
from zqba.evaluation.hardening.seen_surrogates import was_seen
from zqba.evaluation.harness import Experiment, Harness, Targets
from zqba.evaluation.image_folder import require_apart
from zqba.evaluation.own_adversaries import own_adversaries
from zqba.evaluation.reports.run_folder import write_run
from zqba.evaluation.results.run import Run
from zqba.evaluation.run_builder import RunBuilder
from zqba.evaluation.sweep import with_sweep
from zqba.evaluation.visibility_sample import VisibilitySample
from zqba.models.runner import Runner
from zqba.training.surrogates import AUTO, Ensemble


@with_options(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> Run:
    """Measures how much accuracy each target loses to each attack, and in the worst case.

    Without labels, each target is scored against its own predictions on the clean images.

    Returns:
        The run. Its `worst_case` has the headline figure for each target.

    Raises:
        InputError: If an argument is wrong, or a check finds a problem with a target.

    Example:
        >>> run = zqba.evaluate("photos", "model.py:build", attack="learned")
        >>> run.worst_case[0].clean_accuracy
        1.0
    """
    # Reserved first, so that an earlier run there cannot pass for this one, however this one fails.
    with reserve_output(RUN_FOLDER, options.output) as output:
        check_address(options.ray)
        scope, config, for_worker = resolve(options)
        images, for_setup = scope.attacked, scope.for_setup
        adversaries = _choose_adversaries(options, config, for_setup)
        targets = load_targets(options, for_setup)
        _check_targets(options, targets, scope)

        if _would_flatter(options, adversaries, targets, for_setup):
            say("A target was hardened against all these surrogates, so --surrogate auto is added.")
            fair = [*as_list(options.surrogate), AUTO]
            options, for_worker = (replace(each, surrogate=fair) for each in (options, for_worker))
        if options.cache is not None:
            require_apart(
                scope.whole_set, cache_folder := Path(options.cache).expanduser(), "--cache"
            )

        surrogates = scope.ensemble(options)
        is_slow = any(adversary.attack.needs_surrogates for adversary in adversaries)
        sample = VisibilitySample.of(images, runs_surrogates=is_slow)
        plan = _plan(options, config, for_setup, adversaries, targets, surrogates)
        context = {"fitted_to": surrogates.digest, **scope.record(), "versions": versions()}
        cache = AttackCache(cache_folder.absolute(), context) if options.cache else None
        build = partial(Harness, sample=sample, cache=cache, omit_pictures=options.omit_pictures)
        harness = build(*plan)
        if options.progress and not options.ray and (not cache or cache.is_empty):
            announce_duration(harness.targets_by_adversary, images)

        records = harness.record(for_setup) if output else {}
        journal = open_journal(options, images, output, fitted_to=surrogates.digest, **records)
        rebuild = partial(_rebuild, for_worker, for_setup, surrogates, build)
        stream = open_stream(options, images, "Evaluating", journal, harness.shard_sizes, rebuild)
        builder = RunBuilder(harness)
        for chunk in stream.map(harness):
            builder.add(chunk, journal.cached(chunk.key, chunk.compute))

        run = builder.run(images, stream.skipped, context | {"arguments": recorded(options)})
        if output:
            write_run(run, journal.files)
            RUN_FOLDER.publish(journal.files, output.path)
        return run


def _choose_adversaries(
    options: EvaluateOptions, config: AttackConfig, images: Images
) -> list[Adversary]:
    # A weaker attack never runs alone by default: it would make fragile models look safe.
    names = as_list(options.attack) or ["refined", "learned", planning.attack_for(config.bank)]
    names = [name for name in names if not callable(name)]
    names += [name for name, attack in ATTACKS.items() if attack.control and options.controls]
    return planning.choose_adversaries(names, config, images)


def _would_flatter(
    options: EvaluateOptions, adversaries: list[Adversary], targets: Targets, images: Images
) -> bool:
    """Whether a hardened target would meet no surrogate but those that it was trained against."""
    hardenings = [target.model.hardening for target in targets if target.model.hardening]
    named = as_list(options.surrogate) or [AUTO]
    if not hardenings or AUTO in named or not any(a.attack.needs_surrogates for a in adversaries):
        return False
    sample, runtime = first_picture(images).raster, runtime_of(options)
    given = [Runner(model, sample, runtime) for model in named]
    return any(all(was_seen(each, h.surrogates) for each in given) for h in hardenings)


def _check_targets(options: EvaluateOptions, targets: Targets, scope: Scope) -> None:
    """Refuses a wrong setup before the surrogates are fitted, which takes a while."""
    server = next((target.name for target in targets if target.model.remote), None)
    refusal = f"{server} is a server, which zqba uses only to score finished images, from here."
    if server and options.queries:
        raise InputError(f"{refusal} Run square and zoo on a local copy of the model.")
    if server and options.ray:
        raise InputError(f"{refusal} Leave --ray out, or give a copy of the model.")
    if scope.toward:
        attacked_classes = single_labels(scope.attacked.classes())
        for (target, outputs), label in product(targets.items(), attacked_classes):
            if outputs.get(label) == output_of(scope.toward, outputs):
                raise InputError(
                    f"{target.name} has one output for {label} and {scope.toward}, so no attack is "
                    "needed. Give those images one label, or choose other classes with --from."
                )
    if not options.checks:
        return
    for target, outputs in targets.items():
        findings = examine(Sample(target, scope.for_setup, outputs))
        if findings.problems:
            raise InputError(f"{findings.problems[0]} Pass --no-checks to go on anyway.")
        for message in findings.warnings:
            warnings.warn(message, SetupWarning, stacklevel=4)


def _plan(
    options: EvaluateOptions,
    config: AttackConfig,
    images: Images,
    adversaries: list[Adversary],
    targets: Targets,
    surrogates: Ensemble,
) -> tuple[Targets, list[Experiment]]:
    if calls := list(filter(callable, as_list(options.attack))):
        own = own_adversaries(calls, replace(config, bank=None), targets, first_picture(images))
        adversaries = sorted([*adversaries, *own], key=lambda each: each.attack.control)
    targets, white_box = planning.with_defences(targets, config.defences), []
    if options.white_box:
        white_box = planning.white_box(targets, config, images, runtime_of(options))
    adversaries = [planning.with_surrogates(a, surrogates, options.steps) for a in adversaries]
    experiments = [*planning.pair_up(adversaries, list(targets)), *white_box]
    return targets, with_sweep(experiments) if options.sweep else experiments


def _rebuild(
    options: EvaluateOptions, images: Images, surrogates: Ensemble, build: Callable[..., Harness]
) -> Harness:
    """Loads the same models and bank on a Ray worker."""
    config = config_of(options)
    adversaries = _choose_adversaries(options, config, images)
    targets = load_targets(options, images)
    return build(*_plan(options, config, images, adversaries, targets, surrogates))
