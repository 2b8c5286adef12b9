"""Labels that are written as text, in the cells of a table."""

import re
from collections.abc import Collection, Sequence

from zqba.core.errors import InputError
from zqba.core.images import plain_name
from zqba.core.label_sets import NO_LABEL
from zqba.data.labels import ClassValue, LabelList, Where, class_values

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
    """Reads the class that each cell of a column names, which is None where the cell is blank.

    In a column that lists several labels for some images, an empty cell lists none.
    """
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
    lists = _lists_of_names(filled, has_empty_cells="" in distinct.values())
    if any(
        "," in text and not DECIMAL.fullmatch(text) for text in filter(NUMBERS.fullmatch, filled)
    ):
        # Beside "0,1,2", the cell "1,2" is no fraction.
        lists |= {text: text.split(",") for text in filled if re.fullmatch(r"\d+,\d+", text)}
    parsed = {
        cell: lists.get(text) or _parse(text, are_numbers) if text in filled else None
        for cell, text in distinct.items()
    }
    values = class_values((parsed[cell] for cell in cells), where)
    has_lists = any(isinstance(value, LabelList) and not value.width for value in values)
    if not has_lists or any(map(BRACKETED.fullmatch, filled)):  # Those would say [] for none.
        return values
    return [
        value if distinct[cell] else LabelList(())
        for cell, value in zip(cells, values, strict=True)
    ]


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


def _lists_of_names(labels: Collection[str], has_empty_cells: bool) -> dict[str, list[str]]:
    """Finds the cells that list several classes, by their parts being other cells' labels.

    One name may have commas and spaces too, as "tench, Tinca tinca" does, so those take more
    evidence than bars. A separator that the column shows then divides all its cells.
    """
    labels = [label for label in labels if plain_name(label) not in NO_LABEL]
    # Cells that list nothing are a sign of lists too.
    known, enough = set(labels), any if has_empty_cells else all

    def lists_by(separator: str) -> list[bool]:
        split = (re.split(separator, label) for label in labels)
        return [enough(part in known for part in parts) for parts in split if len(parts) > 1]

    evidence = {
        r" ?\| ?": any("|" in label for label in labels),
        " ?; ?": any(lists_by(" ?; ?")),
        " ?, ?": any(lists_by(" ?, ?")),
        # "orange", "juice" and "orange juice" may be three classes, but a rule takes more cases.
        " ": len(spaced := lists_by(" ")) > 1 and all(spaced),
    }
    if (separator := next(filter(evidence.get, evidence), None)) is None:
        return {}
    worded = (text for text in labels if not (BRACKETED.fullmatch(text) or NUMBERS.fullmatch(text)))
    split = {text: list(filter(None, re.split(separator, text))) for text in worded}
    return {text: parts for text, parts in split.items() if parts != [text]}
