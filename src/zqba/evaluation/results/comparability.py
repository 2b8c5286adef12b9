"""Whether two runs differ in nothing but their targets, so that one can be called better."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from zqba.core.defaults import WHITE_BOX_ATTACK
from zqba.core.errors import InputError
from zqba.evaluation.results import Result, by_target
from zqba.evaluation.results.hardening import hardenings
from zqba.evaluation.results.run import Run
from zqba.evaluation.results.worst_case import is_query_attack

Record = Mapping[str, Any]
Pair = tuple[list[Result], list[Result]]  # The results of one target in each run.

# Every key of an attack's record must be equal in both runs, but for these. They either only
# describe the attack, or are compared by a rule of their own.
NOT_SETTINGS = {"keeps_budget", "defences", "bank", "surrogates"}
# What a record means by leaving a key out, as those of older runs do.
IMPLIED_SETTINGS = {"criterion": "Misclassification()"}


def require_same_images(first: Run, second: Run) -> None:
    ours, theirs = (set(run.rows["image"].unique().to_pylist()) for run in (first, second))
    if ours != theirs or _both_record_and_differ(first, second, "images_digest"):
        why = (
            f"{min(ours ^ theirs)} is in only one" if ours != theirs else "pixels or labels differ"
        )
        raise InputError(f"A paired test needs the same images, and {why}. Run both on one set.")
    if first.results[0].metric != second.results[0].metric:
        raise InputError("Only one of these runs has labels. Run both with them, or both without.")


def paired_targets(first: Run, second: Run) -> list[Pair]:
    """Pairs models by name, and the rest in their order. A defence pairs only with the same one."""
    ours, theirs = _by_model_and_defence(first), _by_model_and_defence(second)
    models = [(ours.pop(name), theirs.pop(name)) for name in list(ours) if name in theirs]
    if len(ours) == len(theirs):
        models += zip(ours.values(), theirs.values(), strict=True)
    if not models:
        raise InputError(
            "Cannot tell which targets to compare. Give both runs as many targets, or give "
            "those that belong together the same ,name=NAME."
        )
    return [(a[defence], b[defence]) for a, b in models for defence in a if defence in b]


def obstacles(first: Run, second: Run, pairs: Sequence[Pair]) -> Iterator[str]:
    """Yields each reason why neither run can be called better."""
    if first.results[0].metric == "agreement":
        yield "the runs have no labels, so a model that ignores its input would look the best"
    if not all("images_digest" in run.settings for run in (first, second)):
        yield "a run is too old to show which pixels it was made on"
    for found in (each for run in (first, second) for each in hardenings(run).values()):
        if found.trained_on:
            yield f"{found.target} was hardened on {found.trained_on:,} of these images"
    ours, theirs = _attack_records(first), _attack_records(second)
    if unpaired := ours.keys() ^ theirs.keys():
        yield f"only one run has the attacks {', '.join(sorted(unpaired))}"
    changed = {key for n in ours.keys() & theirs.keys() for key in _changes(ours[n], theirs[n])}
    if _both_record_and_differ(first, second, "fitted_to"):
        changed.add("surrogates")
    if _chosen_classes(first) != _chosen_classes(second):
        changed.add("--from")
    if changed:
        yield f"the attacks differ in {', '.join(sorted(changed))}"
    versions = {run.settings.get("versions", {}).get("zqba") for run in (first, second)}
    for a, b in ((a, b) for old, new in pairs for a in old for b in new if a.attack == b.attack):
        lower, higher = sorted((a, b), key=lambda result: result.accuracy)
        if lower.white_box and not higher.white_box and lower.accuracy < higher.accuracy:
            yield f"{a.attack} was prepared on {lower.target} itself, which favours the other"
        elif len(versions) > 1 and not changed and not _same_pixels(first, a, second, b):
            yield f"{a.attack} changed between the two versions of zqba"


def _chosen_classes(run: Run) -> Sequence[str]:
    """Returns the classes of `--from`, where they decide which labels of an image are judged."""
    is_multilabel = any(target.get("task") for target in run.settings.get("targets", ()))
    return run.settings["from_classes"] if is_multilabel else []


def _both_record_and_differ(first: Run, second: Run, setting: str) -> bool:
    return len({first.settings.get(setting), second.settings.get(setting)} - {None}) > 1


def _by_model_and_defence(run: Run) -> dict[str, dict[str | None, list[Result]]]:
    models: dict[str, dict[str | None, list[Result]]] = {}
    for target, results in by_target(run.results).items():
        defence = results[0].defence
        models.setdefault(target.removesuffix(f" + {defence}"), {})[defence] = results
    return models


def _attack_records(run: Run) -> dict[str, Record]:
    """Returns the first record of each attack. Any later ones adapt it to a defence."""
    return {a["name"]: IMPLIED_SETTINGS | a for a in reversed(run.settings["attacks"])}


def _changes(first: Record, second: Record) -> Iterator[str]:
    """Yields the settings in which two records of one attack differ."""
    yield from (
        key for key in {*first, *second} - NOT_SETTINGS if first.get(key) != second.get(key)
    )
    if len({(attack.get("bank") or {}).get("digest") for attack in (first, second)}) > 1:
        yield "bank"
    if first["name"] != WHITE_BOX_ATTACK:  # Its surrogate is each run's own target.
        ours, theirs = first.get("surrogates", ()), second.get("surrogates", ())
        if len(ours) != len(theirs) or not all(map(_same_surrogate, ours, theirs, strict=True)):
            yield "surrogates"


def _same_surrogate(first: Record, second: Record) -> bool:
    """Allows for float rounding, since the two runs of a pipeline may be on different machines."""
    methods = {(record.get("fit") or {}).get("method") for record in (first, second)}
    if len(methods) > 1 or first["preprocessing"] != second["preprocessing"]:
        return False
    if methods == {"trained"}:  # The images and the seed define it, and those are compared.
        return True
    ours, theirs = first.get("response"), second.get("response")
    if ours == theirs:
        return bool(ours or first["fingerprint"] == second["fingerprint"])
    from zqba.models.identity import Identity

    return Identity(None, ours).matches(Identity(None, theirs))


def _same_pixels(first: Run, a: Result, second: Run, b: Result) -> bool:
    """Tells whether a zero-query attack made the same images, with PSNR as their checksum."""
    if is_query_attack(a) or a.attack == WHITE_BOX_ATTACK:
        return False
    ours, theirs = (run.rows_of(r).sort_by("image") for run, r in ((first, a), (second, b)))
    return np.allclose(ours["psnr"].to_numpy(), theirs["psnr"].to_numpy(), rtol=0, atol=1e-6)
