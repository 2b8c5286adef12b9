"""The page of one run, and the page that compares two. Each is one file that works offline."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from zqba.core.defaults import NEGATED_FLAGS, flag_of
from zqba.core.storage.privacy import shareable_json
from zqba.evaluation.reports import overview
from zqba.evaluation.reports.findings import TargetSection
from zqba.evaluation.reports.overview import comparison_overview
from zqba.evaluation.reports.templates import render
from zqba.evaluation.results import by_target, gallery, tags_of
from zqba.evaluation.results.comparison import Comparison
from zqba.evaluation.results.run import Run

HISTOGRAM_BINS = 40


def run_page(run: Run) -> str:
    settings = shareable_json(dict(run.settings))
    for target in settings["targets"]:
        for too_long in ("class_names", "response"):
            target.pop(too_long, None)
    findings = {
        name: TargetSection(run, results) for name, results in by_target(run.results).items()
    }
    ssim_floor = min(np.floor(100 * min(result.ssim_min for result in run.results)) / 100, 0.99)
    return render(
        "report.html",
        findings,
        run=run,
        images=settings["images"],
        findings=findings,
        by_label=overview.label_summaries(run),
        results={(result.attack, result.target): result for result in run.results},
        attacks=list(dict.fromkeys(result.attack for result in run.results)),
        unprepared=_defences_unknown_to_bank(run),
        ssim_floor=ssim_floor,
        ssim_spreads=_ssim_spreads(run, ssim_floor),
        command=_command_line(settings.get("arguments", {})),
        settings=json.dumps(settings, indent=2, ensure_ascii=False),
        amplification=gallery.AMPLIFICATION,
        overview=overview,
        tags_of=tags_of,
    )


def _defences_unknown_to_bank(run: Run) -> list[str]:
    """Returns the defences that "learned" meets with a bank that was not learned through them."""
    banks = [attack["bank"] for attack in run.settings["attacks"] if attack["name"] == "learned"]
    used = dict.fromkeys(result.defence for result in run.results if result.defence)
    return [
        d for bank in banks for d in used if d not in bank.get("learning", {}).get("defences", ())
    ]


def _ssim_spreads(run: Run, floor: float) -> Iterator[tuple[str, np.ndarray, list[float]]]:
    """Yields each attack, its lowest, median and highest SSIM, and a histogram's bars in 0..1."""
    for attack in run.rows["attack"].unique().to_pylist():
        ssim = run.rows.filter(pc.field("attack") == attack)["ssim"].to_numpy().clip(max=1)
        counts, _ = np.histogram(ssim, HISTOGRAM_BINS, (floor, 1))
        yield attack, np.quantile(ssim, [0, 0.5, 1]), (counts / counts.max()).tolist()


def _command_line(arguments: Mapping[str, Any]) -> str | None:
    """Returns the command that repeats a call, or None if that was given Python objects."""
    words = ["zqba", "evaluate"]
    for name, given in arguments.items():
        option = flag_of(name)
        in_memory = isinstance(given, list) and name in ("images", "labels")
        for value in given if isinstance(given, list) else [given]:
            if in_memory or str(value).startswith("<"):
                return None
            if isinstance(value, bool) or name in NEGATED_FLAGS:
                words += [option] if bool(value) != (name in NEGATED_FLAGS) else []
            elif value is not None:
                words += [str(value)] if name == "images" else [option, str(value)]
    return shlex.join([*words, "-o", "run"]) if arguments else None


def comparison_page(comparison: Comparison, names: Sequence[str]) -> str:
    targets = [result.target for run in comparison.runs for result in run.results]
    return render("comparison.html", targets, overview=comparison_overview(comparison), names=names)
