"""Labels that are written as text, in the cells of a table."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence

from zqba.core.errors import InputError
from zqba.data.labels import ClassValue, Where, class_values

BLANKS = ("", "NAN", "N/A", "#N/A", "#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!")
INTEGER = re.compile(r"[+-]?\d{1,18}")
DECIMAL = re.compile(r"[+-]?(\d{1,18}([.,]\d*)?|\.\d+)([eE][+-]\d{1,2})?")
MAY_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
NUMBERS = re.compile(r"[\d.]+([\s,;|]+[\d.]+)+")
BRACKETED = re.compile(r"\[(.*)\]")
QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")
# ImageNet's LOC_val_solution.csv gives a WordNet id and four coordinates for each object.
BOXES = re.compile(r"(n\d{8}( -?\d+){4} ?)+")


def text_values(cells: Sequence[str], where: Where) -> list[ClassValue]:
    """Reads the class that each cell of a column names, which is None where the cell is blank."""
    distinct = {cell: " ".join(cell.split()) for cell in dict.fromkeys(cells)}
    filled = {text for text in distinct.values() if text.upper() not in BLANKS}
    # "1.5" is a fraction among numbers, and a class's name among words.
    are_numbers = all(map(DECIMAL.fullmatch, filled))
    others = [text for text in filled if not INTEGER.fullmatch(text)]
    if len(others) < len(filled) and all(map(MAY_BE_THOUSANDS.fullmatch, others)):
        for cell in filter(MAY_BE_THOUSANDS.fullmatch, distinct):
            raise InputError(
                f"{where(cells.index(cell))} is {cell!r}, which may be thousands or a fraction, as "
                "in regression. Write class numbers with digits only."
            )
    lists = _lists_of_names(filled)
    parsed = {
        cell: lists.get(text) or _parse(text, are_numbers) if text in filled else None
        for cell, text in distinct.items()
    }
    return class_values((parsed[cell] for cell in cells), where)


def _parse(text: str, are_numbers: bool) -> object:
    if INTEGER.fullmatch(text):
        return int(text)
    if DECIMAL.fullmatch(text):
        number = float(text.replace(",", "."))
        return number if are_numbers or number.is_integer() else text
    if BOXES.fullmatch(text):
        return list(dict.fromkeys(text.split()[::5]))
    if inside := BRACKETED.fullmatch(text):
        quoted = ["".join(groups) for groups in QUOTED.findall(inside[1])]
        return quoted or _parse_list(inside[1])
    return _parse_list(text) if NUMBERS.fullmatch(text) else text


def _parse_list(text: str) -> list[object]:
    items = re.split(r"[\s,;|]+" if NUMBERS.fullmatch(text.strip()) else ",", text.strip())
    return [_parse(item.strip(), are_numbers=True) for item in items if item]


def _lists_of_names(labels: Collection[str]) -> dict[str, list[str]]:
    """Finds the cells that list several classes, by their parts being other cells' labels.

    One name may have commas and spaces too, as "tench, Tinca tinca" does, so those take more
    evidence than bars and semicolons.
    """

    def joined(separator: str, enough: Callable[[Iterable[bool]], bool]) -> dict[str, list[str]]:
        split = {label: re.split(separator, label) for label in labels}.items()
        return {k: parts for k, parts in split if parts[1:] and enough(p in labels for p in parts)}

    lists = joined(r" ?[|;] ?", any) | joined(", ?", all)
    # "orange", "juice" and "orange juice" may be three classes, but a second case is a pattern.
    spaced = joined(" ", all)
    return lists | spaced if len(spaced) > 1 else lists
