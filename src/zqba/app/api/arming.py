"""Choosing the attacks to run, and giving each only what it uses."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from zqba.attacks import Attack, QueryAttack, attack_named
from zqba.attacks.banks.bank import Bank
from zqba.attacks.banks.storage import load_bank, shipped_bank
from zqba.attacks.config import AttackConfig
from zqba.core.errors import InputError
from zqba.data import Images, usual_side
from zqba.evaluation.crafting import Crafter
from zqba.models.defences import Defence, defence_named
from zqba.models.runtime import Runtime, choose_device
from zqba.training.surrogates import Ensemble

BankLike = Bank | str | os.PathLike[str]


def one_or_more(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def defences_named(names: str | Sequence[str] | None) -> list[Defence]:
    return list(dict.fromkeys(map(defence_named, one_or_more(names))))


def open_bank(bank: BankLike | None) -> Bank | None:
    return bank if bank is None or isinstance(bank, Bank) else load_bank(bank)


def bank_attack(bank: Bank | None) -> str:
    """The attack that a bank was made for. Without a bank, that of the shipped one."""
    return "learned" if bank is None or bank.kind == "learned" else "zqba"


def strongest_attacks(bank: Bank | None) -> list[str]:
    """A weaker attack never runs alone by default: it would make fragile models look safe."""
    return list(dict.fromkeys(["refined", "learned", bank_attack(bank)]))


def arm(
    names: Sequence[str], config: AttackConfig, images: Images, runtime: Runtime
) -> list[Crafter]:
    """The attacks with their banks. Surrogates are slow to fit, so `with_surrogates` comes last."""
    choose_device(runtime.device)  # A wrong name is refused even where no model runs.
    attacks = [attack_named(name) for name in dict.fromkeys(names)]
    _require_matching_bank(attacks, config.bank)
    asking = [attack.name for attack in attacks if isinstance(attack, QueryAttack)]
    if asking and config.queries is None:
        raise InputError(
            f"The attack {asking[0]} queries a target. Run it with `zqba evaluate`, and give "
            "--queries N, the most to spend on an image."
        )
    if config.queries is not None and not asking:
        raise InputError("None of these attacks makes queries. Add --attack square or zoo.")
    one_of_each_kind = {attack.bank_of: attack for attack in reversed(attacks)}
    banks = {
        kind: bank_for(attack, config.bank, images) for kind, attack in one_of_each_kind.items()
    }
    return [Crafter(attack, replace(config, bank=banks[attack.bank_of])) for attack in attacks]


def with_surrogates(
    crafters: Sequence[Crafter], ensemble: Ensemble, steps: int | None = None
) -> list[Crafter]:
    """Nothing is downloaded or fitted unless one of the attacks needs surrogates."""

    def equipped(crafter: Crafter) -> Crafter:
        config = replace(crafter.config, surrogates=ensemble.load())
        return replace(crafter, config=replace(config, steps=steps or ensemble.default_steps))

    return [equipped(each) if each.attack.needs_surrogate else each for each in crafters]


def _require_matching_bank(attacks: Sequence[Attack], bank: Bank | None) -> None:
    # Falling back on the shipped bank here would pass its results off as this one's.
    wanted = {attack.bank_of for attack in attacks} - {None}
    if bank is not None and wanted and bank_attack(bank) not in wanted:
        maps = "learned" if "learned" in wanted else "guided"
        raise InputError(
            f"This bank has {bank.kind} maps, which are for --attack {bank_attack(bank)}. "
            f"For the attacks given, make one with --maps {maps}."
        )


def bank_for(attack: Attack, given: Bank | None, images: Images) -> Bank | None:
    if attack.bank_of is None:
        return None
    if given is not None and bank_attack(given) == attack.bank_of:
        return given
    if attack.bank_of == "learned":
        return shipped_bank(usual_side(images))
    raise InputError(
        f"The attack {attack.name} needs --bank, with the paper's maps. Make one with "
        "`zqba bank IMAGES --surrogate MODEL -o bank.safetensors`."
    )
