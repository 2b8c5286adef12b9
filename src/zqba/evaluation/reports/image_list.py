"""The list of images that a reader filters and opens, as the data of `templates/images.js`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from jinja2.utils import htmlsafe_json_dumps

from zqba.core.storage.privacy import shareable
from zqba.evaluation.reports.findings import Findings, findings_of
from zqba.evaluation.results.comparison import Comparison
from zqba.evaluation.results.illustrations import NO_CHANGE, data_url
from zqba.evaluation.results.reservoir import lottery_number
from zqba.evaluation.results.run import correct_by_attack
from zqba.evaluation.results.worst_case import CLEAN, WorstCase

# With the rest of a page, these keep it under 20 MB.
MOST_BYTES, MOST_TEXT_BYTES = 18_500_000, 6_000_000
ATTACK_CHOICES = {WorstCase.attack: "Any zero-query attack", CLEAN: "None (wrong when clean)"}


class View(NamedTuple):
    """The mistakes of one target that are listed when each filter has the value in `filters`."""

    filters: Mapping[str, str]
    found: Findings
    mistakes: pa.Table


class ImageList(NamedTuple):
    """Its `json` has the first `listed` of `total` images, and pictures of `pictured` of those."""

    json: str
    total: int
    listed: int
    pictured: int


class _Numbering(dict[Any, int]):
    """Gives each distinct value a number, so that the page holds the value only once."""

    def __missing__(self, value: Any) -> int:
        return self.setdefault(value, len(self))


def run_views(findings: Mapping[str, Findings]) -> Iterator[View]:
    for target, found in findings.items():
        for attack in dict.fromkeys([found.leading.attack, *found.mistakes]):
            filters = {"Model": shareable(target), "Attack": ATTACK_CHOICES.get(attack, attack)}
            yield View(filters, found, found.mistakes[attack])


def comparison_views(comparison: Comparison) -> Iterator[View]:
    """Yields, for each difference and each run, the images that only that run has wrong."""
    findings = list(map(findings_of, comparison.runs))
    for targets in dict.fromkeys(found.targets for found in comparison.differences):
        a, b = (side[target] for side, target in zip(findings, targets, strict=True))
        right = {found: correct_by_attack(found.run, found.results) for found in (a, b)}
        images = a.run.rows_of(a.strongest)["image"].sort()
        for attack in (d.attack for d in comparison.differences if d.targets == targets):
            for name, loser, winner in (("B", b, a), ("A", a, b)):
                changed = images.filter(right[winner][attack] & ~right[loser][attack])
                # An image that is wrong even when clean is shown as that.
                wrong = pa.concat_tables(loser.mistakes[k] for k in dict.fromkeys([attack, CLEAN]))
                filters = {
                    "Models": " and ".join(map(shareable, targets)),
                    "Attack": attack,
                    "Fails only in": name,
                }
                yield View(filters, loser, wrong.filter(pc.is_in(wrong["image"], changed)))


def image_list(views: Sequence[View]) -> ImageList:
    """Lists as many images as fit, and then adds as many pictures, both in the lottery's order."""
    every = pa.concat_tables(view.mistakes for view in views)["image"].unique().to_pylist()
    images = sorted(every, key=lottery_number)
    while len(text := _as_json(_listing(views, images))) > MOST_TEXT_BYTES:
        images = images[: int(0.95 * len(images) * MOST_TEXT_BYTES / len(text))]
    pictures = _pictures(views, images, MOST_BYTES - len(text))
    json = f'{{"listing":{text},"pictures":{_as_json(pictures)}}}'
    return ImageList(json, len(every), len(images), len(pictures["images"]))


def _listing(views: Sequence[View], images: Sequence[str]) -> dict[str, Any]:
    """Gives each view a column for each field, since that takes far less room than rows."""
    classes, attacks, targets = _Numbering(), _Numbering(), _target_numbers(views)
    ids, listed = pa.array(images, pa.string()), []
    for filters, found, mistakes in views:
        rows = mistakes.append_column("number", pc.index_in(mistakes["image"], ids))
        rows = rows.filter(pc.field("number").is_valid()).sort_by("number")
        columns = {
            "image": rows["number"].to_pylist(),
            "attack": [attacks[attack] for attack in rows["attack"].to_pylist()],
            "percent": _rounded(rows["confidence"], 100),
            "ssimPerMille": _rounded(rows["ssim"], 1000),
        }
        for name in ("truth", "answer"):
            distinct = rows[name].unique().to_pylist()
            numbers = {outputs: classes[tuple(found.class_names(outputs))] for outputs in distinct}
            columns[name] = [numbers[outputs] for outputs in rows[name].to_pylist()]
        about = {"filters": list(filters.items()), "target": targets[found], "total": len(mistakes)}
        listed.append(about | {"columns": columns})
    names = {"images": images, "classes": list(classes), "attacks": list(attacks)}
    return names | {"views": listed, "cleanName": CLEAN}


def _pictures(views: Sequence[View], images: Sequence[str], room: int) -> dict[str, Any]:
    """Returns the files, and which of them are each image's clean picture and its changes."""
    targets = _target_numbers(views)
    stored = {found: {each.image: each for each in found.run.illustrations} for found in targets}
    files, pictured = _Numbering(), {}
    for number, image in enumerate(images):
        held = {found: stored[found][image] for found in targets if image in stored[found]}
        if not held:
            continue
        clean = next(iter(held.values())).clean
        changes = {
            f"{targets[found]} {change.attack}": change
            for found, illustration in held.items()
            for change in illustration.changes
            if change.target == found.target
        }
        new = {clean, *(change.difference for change in changes.values())} - files.keys()
        room -= sum(len(data_url(file)) for file in new) + 100 * (1 + len(changes))
        if room < 0:
            break
        listed = {
            k: {"difference": files[c.difference], "gain": c.gain} for k, c in changes.items()
        }
        pictured[number] = {"clean": files[clean], "changes": listed}
    return {"files": list(map(data_url, files)), "images": pictured, "noChange": NO_CHANGE}


def _target_numbers(views: Sequence[View]) -> dict[Findings, int]:
    return {found: n for n, found in enumerate(dict.fromkeys(view.found for view in views))}


def _rounded(values: pa.ChunkedArray, scale: int) -> list[int | None]:
    return list(pc.round(pc.multiply(values, scale)).cast(pa.int32()).to_pylist())


def _as_json(value: Any) -> str:
    return str(htmlsafe_json_dumps(value, separators=(",", ":")))
