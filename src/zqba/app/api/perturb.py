"""`zqba.perturb`"""

from dataclasses import replace
from functools import partial

from zqba.app.cluster import check_address
from zqba.app.inputs import as_list, config_of
from zqba.app.jobs import open_journal, open_stream, reserve_output
from zqba.app.options import PerturbOptions
from zqba.app.scope import resolve
from zqba.app.signatures import with_options
from zqba.attacks.config import AttackConfig
from zqba.core.errors import InputError
from zqba.core.storage.folders import IMAGE_FOLDER
from zqba.core.storage.locking import output_path
from zqba.data import Images
from zqba.data.streaming import SHARDS_WITHOUT_MODEL, shards_on
from zqba.evaluation import planning
from zqba.evaluation.adversary import Adversary
from zqba.evaluation.duration import announce_duration
from zqba.evaluation.image_folder import require_apart, write_images
from zqba.evaluation.perturbing import Perturbed, Perturber, perturbed_images
from zqba.training.surrogates import Ensemble


@with_options(PerturbOptions)
def perturb(options: PerturbOptions) -> Perturbed:
    """Attacks images without any target. With `attack="refined"`, they are those of `evaluate`.

    Returns:
        The attacked images in input order, and any that were skipped.

    Raises:
        InputError: If an argument is wrong, or the output folder overlaps the images.

    Example:
        >>> attacked = zqba.perturb("photos").images
        >>> min(image.ssim for image in attacked) >= 0.95
        True
    """
    check_address(options.ray)
    scope, config, for_worker = resolve(options)
    images, for_setup = scope.attacked, scope.for_setup
    if options.output is not None:
        require_apart(scope.whole_set, output_path(options.output))
    with reserve_output(IMAGE_FOLDER, options.output) as output:
        surrogates = scope.ensemble(options)
        perturber = _build(options, config, for_setup, surrogates)
        adversary = perturber.adversary
        if options.progress and not options.ray:
            announce_duration({adversary: []}, images)

        sizes = shards_on(adversary.config.device)
        if not adversary.attack.needs_surrogates:  # Then no GPU would be of any use.
            sizes, options = SHARDS_WITHOUT_MODEL, replace(options, device=options.device or "cpu")
        record = adversary.record() if output else {}
        journal = open_journal(options, images, output, attacks=record, fitted_to=surrogates.digest)
        rebuild = partial(_rebuild, for_worker, for_setup, surrogates)
        stream = open_stream(options, images, "Perturbing", journal, sizes, rebuild)
        if output:
            attacked = write_images(stream, perturber, output.path, record)
        else:
            attacked = []
            for chunk in perturber.chunks(stream):
                attacked += perturbed_images(chunk.entries, *chunk.compute())
    return Perturbed(adversary.attack.name, attacked, stream.skipped)


def _build(
    options: PerturbOptions, config: AttackConfig, images: Images, surrogates: Ensemble
) -> Perturber:
    adversary = one_adversary(options, config, images, surrogates)
    return Perturber(adversary, as_png=options.output is not None)


def one_adversary(
    options: PerturbOptions, config: AttackConfig, images: Images, surrogates: Ensemble
) -> Adversary:
    """Returns the attack that the options name or imply, with all that it needs."""
    if not isinstance(options.attack, str | None):
        raise InputError("Give one attack by its name. Only `evaluate` takes several, or your own.")
    name = options.attack or planning.attack_for(config.bank)
    wants_refined = as_list(options.surrogate) or config.criterion.is_targeted
    if not options.attack and name == "learned" and wants_refined:
        name = "refined"
    (adversary,) = planning.choose_adversaries([name], config, images)
    if config.criterion.is_targeted and not adversary.attack.aims:
        raise InputError(
            f"{name} cannot aim at a class. Use --attack refined, or leave --toward out."
        )
    if config.defences and not adversary.attack.needs_surrogates:
        raise InputError(
            f"{name} does not adapt to a defence. Use --attack refined, or learn a bank with "
            "`zqba bank --maps learned --defence`."
        )
    return planning.with_surrogates(adversary, surrogates, options.steps)


def _rebuild(options: PerturbOptions, images: Images, surrogates: Ensemble) -> Perturber:
    """Loads the same surrogates and bank on a Ray worker."""
    return _build(options, config_of(options), images, surrogates)
