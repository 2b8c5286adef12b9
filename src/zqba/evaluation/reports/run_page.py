"""`report.html`: one file that works offline."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

from zqba.core.storage.privacy import shareable_json
from zqba.evaluation.reports import charts
from zqba.evaluation.reports.findings import Findings
from zqba.evaluation.reports.templates import render, without_paths
from zqba.evaluation.results import gallery, wording
from zqba.evaluation.results.run import Run

NEGATED = {"use_labels": "--no-labels", "controls": "--no-controls", "checks": "--no-checks"}


def run_page(run: Run) -> str:
    groups = wording.by_target(run.results)
    settings = shareable_json(dict(run.settings))
    settings["targets"] = [
        {key: value for key, value in target.items() if key not in ("class_names", "response")}
        for target in settings["targets"]
    ]
    page = render(
        "report.html",
        run=run,
        findings={target: Findings(run, results) for target, results in groups.items()},
        cells={(result.attack, result.target): result for result in run.results},
        attacks=list(dict.fromkeys(result.attack for result in run.results)),
        unprepared=_unprepared(run),
        command=command_line(settings.get("arguments", {})),
        settings=json.dumps(settings, indent=2, ensure_ascii=False),
        charts=charts,
        gallery=gallery,
        wording=wording,
    )
    return without_paths(page, groups)


def command_line(arguments: Mapping[str, Any]) -> str | None:
    """None where the run was given Python objects, which no command can name."""
    words = ["zqba", "evaluate"]
    for name, given in arguments.items():
        option = f"--{name.replace('_', '-')}"
        for value in given if isinstance(given, list) else [given]:
            in_memory = isinstance(given, list) and name in ("images", "labels")
            if in_memory or str(value).startswith("<"):
                return None
            if name in NEGATED:
                words += [NEGATED[name]] * (not value)
            elif isinstance(value, bool):
                words += [option] * value
            elif value is not None:
                words += [str(value)] if name == "images" else [option, str(value)]
    return shlex.join([*words, "-o", "run"]) if arguments else None


def _unprepared(run: Run) -> list[str]:
    """The defences that `learned` meets with a bank that was not learned through them."""
    banks = [attack["bank"] for attack in run.settings["attacks"] if attack["name"] == "learned"]
    used = dict.fromkeys(result.defence for result in run.results if result.defence)
    return [
        d for bank in banks for d in used if d not in bank.get("learning", {}).get("defences", ())
    ]
