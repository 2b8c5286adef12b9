"""Gathering what the harness found in each chunk into a run."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from operator import eq
from statistics import fmean
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from zqba.core.errors import Skipped
from zqba.core.resuming import Arrays, part
from zqba.data import Images
from zqba.data.streaming import Chunk
from zqba.evaluation.harness import Experiment, Harness
from zqba.evaluation.illustrator import CLEAN_FILE, files_by_image
from zqba.evaluation.results import ROW_SCHEMA, Result, summarise
from zqba.evaluation.results.gallery import examples_of
from zqba.evaluation.results.illustrations import Change, Illustration, gain_for
from zqba.evaluation.results.reservoir import Reservoir
from zqba.evaluation.results.run import Run
from zqba.evaluation.score_columns import as_arrow
from zqba.evaluation.sweep import swept_limit
from zqba.models.outputs.classes import WORDNET_ID, output_names, short_name
from zqba.models.target import Defended, Target, undefended_targets


class RunBuilder:
    def __init__(self, harness: Harness) -> None:
        self._targets, self._experiments = harness.targets, harness.experiments
        self._visibility = harness.visibility_sample
        self._names = _distinct_names(list(harness.targets))
        self._rows: dict[Experiment, list[pa.RecordBatch]] = defaultdict(list)
        self._reservoir, self._trained_on = Reservoir(), Counter[Target]()
        self._digest = 0  # A sum, so that the order of the images does not matter.

    def add(self, chunk: Chunk[Arrays], outcome: Arrays) -> None:
        for entry, digest in zip(chunk.entries, chunk.digests, strict=True):
            described = f"{entry.id} {entry.label} {digest}".encode()
            self._digest += int.from_bytes(hashlib.sha256(described).digest()[:8])
        for target in self._targets:
            if hardening := target.model.hardening:
                self._trained_on[target] += sum(d in hardening.digests for d in chunk.digests)
        ids = [entry.id for entry in chunk.entries]
        for number, experiment in enumerate(self._experiments):
            self._rows[experiment].append(self._as_rows(experiment, ids, part(number, outcome)))
        self._reservoir.add(files_by_image(part("pictures", outcome)))

    def run(self, images: Images, skipped: Sequence[Skipped], origin: Mapping[str, Any]) -> Run:
        """Returns the finished run. `origin` says how it was made, and joins its settings."""
        by_target = [e for target in self._targets for e in self._experiments if e.target is target]
        results = {experiment: self._result(experiment) for experiment in by_target}
        main = [experiment for experiment in by_target if not experiment.swept]
        sweep: dict[float, list[Result]] = defaultdict(list)
        is_swept = any(experiment.swept for experiment in by_target)
        for experiment in by_target:
            if is_swept and experiment.adversary.attack.can_be_swept:
                floor = swept_limit(experiment.adversary.config.budget).bound
                sweep[float(floor)].append(results[experiment])
        rows = pa.Table.from_batches([batch for each in main for batch in self._rows[each]])
        adversaries = dict.fromkeys(each.adversary for each in self._experiments if not each.swept)
        settings = {
            "images": images.name,
            "images_digest": f"{self._digest % 2**64:016x}",
            "targets": [self._record(target, rows) for target in self._targets],
            "attacks": [adversary.record() for adversary in adversaries],
            "absences": list(images.absences),
            **origin,
        }
        by_floor = {floor: sweep[floor] for floor in sorted(sweep, reverse=True)}
        illustrated = list(self._illustrations(rows))
        return Run(
            [results[each] for each in main],
            rows,
            settings,
            skipped,
            by_floor,
            list(examples_of(illustrated)),
            illustrations=illustrated,
        )

    def _illustrations(self, rows: pa.Table) -> Iterator[Illustration]:
        kept = self._reservoir.kept
        rows = rows.filter(pc.field("image").isin(pa.array(kept, pa.string())))
        keys = zip(*(rows[name].to_pylist() for name in ("image", "target", "attack")), strict=True)
        linf = dict(zip(keys, rows["linf"].to_pylist(), strict=True))
        names = [(self._names[e.target], e.adversary.attack.name) for e in self._experiments]
        for image, files in kept.items():
            changes = [
                Change(target, attack, gain_for(linf[image, target, attack]), files[str(number)])
                for number, (target, attack) in enumerate(names)
                if str(number) in files
            ]
            yield Illustration(image, files[CLEAN_FILE], changes)

    def _as_rows(self, experiment: Experiment, ids: list[str], found: Arrays) -> pa.RecordBatch:
        adversary, target = experiment.adversary, experiment.target
        same_for_all = {
            "target": self._names[target],
            "attack": adversary.attack.name,
            "control": adversary.attack.control,
            "keeps_budget": adversary.attack.keeps_budget,
            "white_box": adversary.is_white_box_for(target),
        }
        columns = {
            name: as_arrow(found[name]) if name in found else [same_for_all.get(name)] * len(ids)
            for name in ROW_SCHEMA.names
        }
        return pa.record_batch(columns | {"image": ids}, schema=ROW_SCHEMA)

    def _result(self, experiment: Experiment) -> Result:
        target, rows = experiment.target, pa.Table.from_batches(self._rows[experiment])
        attack, criterion = experiment.adversary.attack, experiment.adversary.config.criterion
        unaimed = criterion.is_targeted and not attack.aims and not attack.control
        result = replace(summarise(rows), unaimed=unaimed)
        if result.jod_mean is not None and not (attack.control or experiment.swept):
            result = replace(result, jpeg_quality=self._visibility.jpeg_quality(result.jod_mean))
        if not result.white_box:
            related = experiment.adversary.surrogates_related_to(target)
            result = replace(result, shares_weights_with=tuple(related))
        if not isinstance(target, Defended):
            return result
        undefended = next(each for each in self._experiments if each.target is target.undefended)
        baseline = pa.Table.from_batches(self._rows[undefended])
        if result.metric == "accuracy":
            cost = baseline["clean_correct"].to_numpy().mean() - result.clean_accuracy
        else:
            column = "clean_predictions" if target.model.is_multilabel else "clean_prediction"
            cost = 1 - fmean(
                map(eq, baseline[column].to_pylist(), rows[column].to_pylist(), strict=True)
            )
        return replace(result, defence=str(target.defence), defence_cost=float(cost))

    def _record(self, target: Target, rows: pa.Table) -> dict[str, object]:
        """Describes a target, with the names of the classes that the rows mention."""
        predicted = {
            output
            for column in ("clean_prediction", "prediction")
            for output in rows[column].drop_null().unique().to_pylist()
        }.union(target.decision.thresholds)
        named = any(label and label.index is None for label in self._targets[target])
        own = output_names(target.model, target.outputs, needed=named) or ()
        names = {output: _class_name(own[output]) for output in predicted if output < len(own)}
        for label, output in self._targets[target].items():
            names[output] = _class_name(own[output]) if own else str(label)
        listed = {str(output): name for output, name in sorted(names.items())}
        record = target.record() | {"name": self._names[target], "class_names": listed}
        if hardening := target.model.hardening:
            record["hardening"] = hardening.record() | {"trained_on": self._trained_on[target]}
        return record


def _class_name(name: str) -> str:
    """Drops the synonyms of an ImageNet class. In any other name, a comma is a part of it."""
    return short_name(name) if WORDNET_ID.search(name) else name


def _distinct_names(targets: Sequence[Target]) -> dict[Target, str]:
    """Two live modules of one class share a name, and their rows must stay apart."""
    undefended = undefended_targets(targets)
    counts = Counter(target.name for target in undefended)
    names = {
        target: target.name if counts[target.name] == 1 else f"{target.name} #{number}"
        for number, target in enumerate(undefended, start=1)
    }
    defended = (target for target in targets if isinstance(target, Defended))
    return names | {target: f"{names[target.undefended]} + {target.defence}" for target in defended}
