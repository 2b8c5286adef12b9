"""Choosing the attacks to run, and giving each only what it uses."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from zqba.attacks import Attack, QueryAttack, attack_named
from zqba.attacks.kit import Kit
from zqba.banks.bank import Bank
from zqba.banks.storage import load_bank, shipped_bank
from zqba.datasets import Images, first_picture, usual_side
from zqba.defences import Defence, defence_named
from zqba.errors import InputError
from zqba.evaluation.crafting import Crafter
from zqba.evaluation.sampling import Sample
from zqba.models.classes import OutputsByLabel, match_labels
from zqba.models.devices import choose_device
from zqba.models.running import Running
from zqba.models.sources import ModelLike
from zqba.models.surrogate import Surrogate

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


def strongest_attacks(bank: Bank | None, has_surrogate: bool) -> list[str]:
    """The paper's attack never runs alone by default: it would make weak models look safe."""
    return list(dict.fromkeys([*["refined"] * has_surrogate, "learned", bank_attack(bank)]))


def arm(
    names: Sequence[str],
    kit: Kit,
    surrogates: Sequence[ModelLike],
    images: Images,
    running: Running,
) -> list[Crafter]:
    choose_device(running.device)  # A wrong name is refused even where no model runs.
    attacks = [attack_named(name) for name in dict.fromkeys(names)]
    _require_matching_inputs(attacks, kit.bank, surrogates)
    asking = [attack.name for attack in attacks if isinstance(attack, QueryAttack)]
    if asking and kit.queries is None:
        raise InputError(
            f"The attack {asking[0]} queries a target. Run it with `zqba evaluate`, and give "
            "--queries N, the most to spend on an image."
        )
    if kit.queries is not None and not asking:
        raise InputError("None of these attacks makes queries. Add --attack square or zoo.")
    surrogates = surrogates if any(attack.needs_surrogate for attack in attacks) else ()
    one_of_each_kind = {attack.bank_of: attack for attack in reversed(attacks)}
    banks = {kind: bank_for(attack, kit.bank, images) for kind, attack in one_of_each_kind.items()}
    loaded = (Surrogate(model, first_picture(images).raster, running) for model in surrogates)
    ready = {surrogate: _trusted_outputs(surrogate, images) for surrogate in loaded}
    return [
        Crafter(
            attack,
            replace(
                kit, bank=banks[attack.bank_of], surrogates=ready if attack.needs_surrogate else {}
            ),
        )
        for attack in attacks
    ]


def _require_matching_inputs(
    attacks: Sequence[Attack], bank: Bank | None, surrogates: Sequence[ModelLike]
) -> None:
    wanting = [attack.name for attack in attacks if attack.needs_surrogate]
    if wanting and not surrogates:
        raise InputError(
            f"The attack {wanting[0]} needs --surrogate, such as timm:resnet18.a1_in1k for photos."
        )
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


def _trusted_outputs(surrogate: Surrogate, images: Images) -> OutputsByLabel:
    """Empty if the surrogate has other classes than the labels. It then uses its predictions."""
    labelled = replace(images, entries=[entry for entry in images.entries if entry.label])
    with suppress(InputError):
        labels = {entry.label for entry in labelled.entries if entry.label}
        outputs = match_labels(labels, surrogate.model, surrogate.outputs)
        # Numbers match any model, so only the surrogate's accuracy can vouch for them.
        by_name = surrogate.model.classes is not None and all(label.name for label in labels)
        if by_name:
            return outputs
        if not (sample := Sample(surrogate, labelled, outputs)).beats_chance:
            sample.enlarge()
        return outputs if sample.beats_chance else {}
    return {}
