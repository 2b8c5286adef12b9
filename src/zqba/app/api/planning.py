"""Which attack meets which target, once there are defences, white-box rows and a sweep."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from zqba.app.api.arming import bank_for
from zqba.attacks import ATTACKS
from zqba.attacks.banks.gradient import gradient_maps
from zqba.attacks.config import AttackConfig
from zqba.core import defaults
from zqba.core.errors import InputError, SetupWarning
from zqba.core.tensors import Raster
from zqba.data import Images, first_picture
from zqba.evaluation.crafting import Crafter
from zqba.evaluation.plan import Targets
from zqba.evaluation.rounds import Round
from zqba.models.runtime import Runtime
from zqba.models.surrogates.objectives import OwnClasses
from zqba.models.surrogates.surrogate import Surrogate
from zqba.models.target import Defended, Target, bare_targets

WHITE_BOX = replace(ATTACKS["refined"], name=defaults.WHITE_BOX_ATTACK)


def rounds_of(crafter: Crafter, targets: Sequence[Target]) -> Iterator[Round]:
    """An attack that follows gradients is told of each defence, as a real attacker would be."""
    if not crafter.attack.needs_surrogate:
        yield Round(crafter, targets)
        return
    defences = {t: (t.defence,) if isinstance(t, Defended) else () for t in targets}
    for faced in dict.fromkeys(defences.values()):
        adapted = replace(crafter, config=replace(crafter.config, defences=faced))
        yield Round(adapted, [target for target in targets if defences[target] == faced])


def white_box_rounds(
    targets: Targets, config: AttackConfig, images: Images, runtime: Runtime
) -> list[Round]:
    config = replace(config, bank=bank_for(WHITE_BOX, config.bank, images))
    sample, opaque = first_picture(images).raster, []
    rounds: list[Round] = []
    for bare in bare_targets(targets):
        itself = None if bare.model.remote else Surrogate(bare.model, sample, runtime)
        if itself is None or not _has_gradients(itself, sample):
            opaque.append(bare.name)
            continue
        own = replace(config, surrogates={itself: OwnClasses(targets[bare])})
        family = [t for t in targets if t.bare is bare]
        rounds += rounds_of(Crafter(WHITE_BOX, own), family)
    if opaque and not rounds:
        raise InputError(
            f"--white-box needs a torch model with gradients, and {opaque[0]} gives none. "
            "Leave the option out, or add the torch original as a target."
        )
    if opaque:
        message = f"No gradients, and so no white-box row, for {', '.join(opaque)}."
        warnings.warn(message, SetupWarning, stacklevel=5)
    return rounds


def sweep_rounds(rounds: Sequence[Round]) -> Iterator[Round]:
    for played in (played for played in rounds if played.sweepable):
        config = played.crafter.config
        for floor in defaults.SWEPT_FLOORS:
            if floor != config.budget.min_ssim:
                at_floor = replace(config, budget=replace(config.budget, min_ssim=floor))
                yield Round(replace(played.crafter, config=at_floor), played.targets, swept=True)


def _has_gradients(surrogate: Surrogate, sample: Raster) -> bool:
    try:
        (gradient,) = surrogate.map(partial(gradient_maps, surrogate), [sample])
    except InputError:
        return False
    return bool(gradient.nan_to_num(0, 0, 0).any())
