"""Deciding what to run: each attack with its bank and surrogates, and the targets that it meets."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from zqba.attacks import ATTACKS, Attack
from zqba.attacks.banks.bank import Bank
from zqba.attacks.banks.gradient import gradient_maps
from zqba.attacks.banks.storage import shipped_bank
from zqba.attacks.config import AttackConfig
from zqba.core import defaults
from zqba.core.errors import InputError, SetupWarning, look_up
from zqba.core.tensors import Raster
from zqba.data import Images, first_picture, usual_side
from zqba.evaluation.adversary import Adversary
from zqba.evaluation.harness import Experiment, Targets
from zqba.models.defences import Defence
from zqba.models.outputs.scores import ScoresError
from zqba.models.runtime import Runtime
from zqba.models.surrogates.objectives import OwnClasses
from zqba.models.surrogates.surrogate import GradientError, Surrogate
from zqba.models.target import Defended, Target, undefended_targets
from zqba.training.surrogates import Ensemble


def attack_for(bank: Bank | None) -> str:
    """Names the attack that a bank was made for. Without a bank, that of the shipped one."""
    return "learned" if bank is None or bank.kind == "learned" else "zqba"


def choose_adversaries(
    names: Sequence[str], config: AttackConfig, images: Images
) -> list[Adversary]:
    """Gives each named attack the bank that it needs, and refuses options that none would use."""
    attacks = [look_up(ATTACKS, name, "attack") for name in dict.fromkeys(names)]
    _require_what_they_need(attacks, config)

    banks = {None: None, "zqba": config.bank}
    if any(attack.needs_bank == "learned" for attack in attacks):
        banks["learned"] = _learned_bank(config.bank, images)
    return [Adversary(each, replace(config, bank=banks[each.needs_bank])) for each in attacks]


def with_surrogates(adversary: Adversary, ensemble: Ensemble, steps: int | None) -> Adversary:
    """Gives the adversary its surrogates. Nothing is downloaded or fitted unless it needs them."""
    if not adversary.attack.needs_surrogates:
        return adversary
    surrogates = ensemble.load()
    steps = steps or ensemble.default_steps * adversary.config.criterion.effort
    return adversary.with_config(surrogates=surrogates, steps=steps)


def with_defences(targets: Targets, defences: Sequence[Defence]) -> Targets:
    """Returns each target, followed by that target behind each of the defences."""
    return {
        variant: outputs
        for target, outputs in targets.items()
        for variant in (target, *(Defended(target, defence) for defence in defences))
    }


def pair_up(adversaries: Sequence[Adversary], targets: Sequence[Target]) -> Iterator[Experiment]:
    """Yields an experiment for each adversary and target.

    An attack that follows gradients is told of the target's defence, as a real attacker would be.
    """
    for adversary in adversaries:
        adapts = adversary.attack.needs_surrogates
        by_defences: dict[tuple[Defence, ...], list[Target]] = {}
        for target in targets:
            faced = (target.defence,) if adapts and isinstance(target, Defended) else ()
            by_defences.setdefault(faced, []).append(target)
        for defences, group in by_defences.items():
            adapted = adversary.with_config(defences=defences)
            yield from (Experiment(adapted, target) for target in group)


def white_box(
    targets: Targets, config: AttackConfig, images: Images, runtime: Runtime
) -> list[Experiment]:
    """Runs `refined` on each target with that target as its surrogate, where it has gradients."""
    attack = replace(ATTACKS["refined"], name=defaults.WHITE_BOX_ATTACK)
    config = replace(config, bank=_learned_bank(config.bank, images))
    sample, experiments, opaque = first_picture(images).raster, list[Experiment](), []
    for undefended in undefended_targets(targets):
        itself = None if undefended.model.remote else Surrogate(undefended.model, sample, runtime)
        if itself is None or not _has_gradients(itself, sample):
            opaque.append(undefended.name)
            continue
        own = Adversary(
            attack, replace(config, surrogates={itself: OwnClasses(targets[undefended])})
        )
        experiments += pair_up(
            [own], [target for target in targets if target.undefended is undefended]
        )
    if not experiments:
        raise InputError(
            f"--white-box needs a torch model with gradients, and {opaque[0]} gives none. "
            "Leave the option out, or add the torch original as a target."
        )
    if opaque:
        message = f"No gradients, and so no white-box row, for {', '.join(opaque)}."
        warnings.warn(message, SetupWarning, stacklevel=5)
    return experiments


def _learned_bank(given: Bank | None, images: Images) -> Bank:
    return given if given and given.kind == "learned" else shipped_bank(usual_side(images))


def _require_what_they_need(attacks: Sequence[Attack], config: AttackConfig) -> None:
    bank, needed = config.bank, {attack.needs_bank for attack in attacks} - {None}
    # Falling back on the shipped bank here would pass its results off as this one's.
    if bank is not None and needed and attack_for(bank) not in needed:
        maps = "learned" if "learned" in needed else "guided"
        raise InputError(
            f"This bank has {bank.kind} maps, which are for --attack {attack_for(bank)}. "
            f"For the attacks given, make one with --maps {maps}."
        )
    if config.queries is not None and not any(attack.needs_queries for attack in attacks):
        raise InputError("None of these attacks makes queries. Add --attack square or zoo.")
    for attack in attacks:
        if attack.needs_queries and config.queries is None:
            raise InputError(
                f"The attack {attack.name} queries a target. Run it with `zqba evaluate`, and give "
                "--queries N, the most to spend on an image."
            )
        if attack.needs_bank == "zqba" and attack_for(bank) != "zqba":
            raise InputError(
                f"The attack {attack.name} needs --bank, with the paper's maps. Make one with "
                "`zqba bank IMAGES --surrogate MODEL -o bank.safetensors`."
            )


def _has_gradients(surrogate: Surrogate, sample: Raster) -> bool:
    try:
        (gradient,) = surrogate.map(partial(gradient_maps, surrogate), [sample])
    except GradientError, ScoresError:
        return False
    return bool(gradient.nan_to_num(0, 0, 0).any())
