"""Choosing the attacks to run, and giving each only what it uses."""

import os
from dataclasses import replace
from typing import Any

from zqba.attacks import Attack
from zqba.attacks.kit import Kit
from zqba.banks.bank import Bank
from zqba.banks.storage import load_bank
from zqba.errors import InputError
from zqba.evaluation.crafting import Crafter
from zqba.models.devices import choose_device

BankLike = Bank | str | os.PathLike[str]


def one_or_more(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def open_bank(bank: BankLike | None) -> Bank | None:
    return bank if bank is None or isinstance(bank, Bank) else load_bank(bank)


def arm(attack: Attack, kit: Kit, device: str | None) -> Crafter:
    if attack.needs_bank and kit.bank is None:
        raise InputError(
            f"The attack {attack.name} needs --bank. Make one with "
            "`zqba bank IMAGES --surrogate MODEL -o bank.safetensors`."
        )
    bank = kit.bank if attack.needs_bank else None
    return Crafter(attack, replace(kit, bank=bank), choose_device(device))
