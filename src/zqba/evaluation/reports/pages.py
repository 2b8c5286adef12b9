"""The page of one run, the page that compares two, and a run's cell in a notebook.

Each page is one file that works offline.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import pyarrow.compute as pc

from zqba.attacks import ATTACKS
from zqba.core.storage.privacy import shareable_json
from zqba.evaluation.reports import hardening_tables, overview, page_tables, visibility
from zqba.evaluation.reports.advice import advice_for
from zqba.evaluation.reports.command_line import command_line
from zqba.evaluation.reports.conclusions import FRAGILE, NO_PROOF, conclude, conclude_comparison
from zqba.evaluation.reports.findings import Findings, findings_of
from zqba.evaluation.reports.image_list import comparison_views, image_list, run_views
from zqba.evaluation.reports.templates import render
from zqba.evaluation.results.comparison import Comparison
from zqba.evaluation.results.illustrations import as_png, data_url
from zqba.evaluation.results.run import Run

NOTEBOOK_EXAMPLES = 3
LISTED_CLASSES = 500  # Of all targets together.


def run_page(run: Run) -> str:
    settings, findings = shareable_json(dict(run.settings)), findings_of(run)
    for target in settings["targets"]:
        for too_long in ("class_names", "response"):
            target.pop(too_long, None)
    first = next(iter(findings.values()))
    return render(
        "report.html",
        findings,
        run=run,
        findings=findings,
        conclusions=list(map(conclude, findings.values())),
        by_label=overview.label_summaries(run),
        listed_classes=max(LISTED_CLASSES // len(findings), 10),
        images=image_list(list(run_views(findings))),
        strongest=first.strongest,
        example=next(examples(first), None),
        advice=list(advice_for(run, findings)),
        unprepared=_defences_unknown_to_bank(run),
        command=command_line(settings.get("arguments", {})),
        settings=settings,
        settings_json=json.dumps(settings, indent=2, ensure_ascii=False),
        attack_summaries={
            r.attack: ATTACKS[r.attack].summary for r in run.results if r.attack in ATTACKS
        },
        fragile=FRAGILE,
        no_proof=NO_PROOF,
        hardening=hardening_tables,
        overview=overview,
        tables=page_tables,
        visibility=visibility,
    )


def comparison_page(comparison: Comparison, names: Sequence[str]) -> str:
    return render(
        "comparison.html",
        [result.target for run in comparison.runs for result in run.results],
        names=names,
        conclusions=list(conclude_comparison(comparison)),
        overview=overview.comparison_overview(comparison),
        images=image_list(list(comparison_views(comparison))),
    )


def notebook_cell(run: Run) -> str:
    """Returns HTML without scripts or style sheets, which notebooks block or apply everywhere."""
    findings = list(findings_of(run).values())
    return render(
        "notebook.html",
        conclusions=map(conclude, findings),
        overview=overview.run_overview(run),
        examples=list(islice(examples(findings[0]), NOTEBOOK_EXAMPLES)),
    )


def examples(found: Findings) -> Iterator[Mapping[str, Any]]:
    """Yields the pictured images that the strongest attack flipped, ready for a template."""
    flips = found.mistakes[found.strongest.attack]
    for illustration in found.run.illustrations:
        for change in illustration.changes:
            if (change.target, change.attack) == (found.target, found.strongest.attack):
                (row,) = flips.filter(pc.field("image") == illustration.image).to_pylist()
                names = {k: " and ".join(found.class_names(row[k])) for k in ("truth", "answer")}
                _, attacked, _ = illustration.panels(change)
                files = illustration.clean, as_png(attacked), change.difference
                yield row | names | {"urls": list(map(data_url, files)), "gain": change.gain}


def _defences_unknown_to_bank(run: Run) -> list[str]:
    """Returns the defences that "learned" meets with a bank that was not learned through them."""
    banks = [attack["bank"] for attack in run.settings["attacks"] if attack["name"] == "learned"]
    used = dict.fromkeys(result.defence for result in run.results if result.defence)
    return [
        d for bank in banks for d in used if d not in bank.get("learning", {}).get("defences", ())
    ]
