"""Gathering what each chunk found into a run."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from zqba.core.resuming import Arrays, part
from zqba.data.streaming import Chunk, Stream
from zqba.evaluation.plan import Plan
from zqba.evaluation.results import ROW_SCHEMA, Result, summarise, true_classes
from zqba.evaluation.results.gallery import Example, drawn
from zqba.evaluation.results.run import Run
from zqba.evaluation.rounds import Round, strips_in
from zqba.models.outputs.classes import output_names, short_name
from zqba.models.target import Defended, Target, bare_targets


def score(stream: Stream, plan: Plan) -> Run:
    tally = _Tally(plan)
    for chunk in stream.map(plan):
        tally.add(chunk, stream.journal.cached(chunk.key, chunk.outcome))
    return replace(tally.run(stream.images.name), skipped=stream.skipped)


class _Tally:
    def __init__(self, plan: Plan) -> None:
        self._targets, self._rounds = plan.targets, plan.rounds
        self._names = _distinct_names(list(plan.targets))
        self._rows: dict[tuple[Target, Round], list[pa.RecordBatch]] = defaultdict(list)
        self._strips: dict[tuple[Target, Round], dict[str, bytes]] = defaultdict(dict)
        self._digest = 0  # A sum, so that the order of the images does not matter.

    def add(self, chunk: Chunk[Arrays], outcome: Arrays) -> None:
        for entry, digest in zip(chunk.entries, chunk.digests, strict=True):
            described = f"{entry.id} {entry.label} {digest}".encode()
            self._digest += int.from_bytes(hashlib.sha256(described).digest()[:8])
        ids = pa.array([entry.id for entry in chunk.entries], pa.string())
        for number, played in enumerate(self._rounds):
            for place, target in enumerate(played.targets):
                self._note(played, target, ids, part(f"{number}/{place}", outcome))

    def run(self, images: str) -> Run:
        main = [key for key in self._keys() if not key[1].swept]
        sweep: dict[float, list[Result]] = defaultdict(list)
        if any(played.swept for played in self._rounds):
            for target, played in self._keys():
                if played.sweepable:
                    sweep[played.crafter.config.budget.min_ssim].append(
                        self._result(target, played)
                    )
        gallery = [
            Example(self._names[target], played.crafter.attack.name, image, strip)
            for target, played in main
            for image, strip in self._strips[target, played].items()
        ]
        rows = pa.Table.from_batches([batch for key in main for batch in self._rows[key]])
        settings = {
            "images": images,
            "images_digest": f"{self._digest % 2**64:016x}",
            "targets": [self._record(target, rows) for target in self._targets],
            "attacks": [played.crafter.record() for played in self._rounds if not played.swept],
        }
        results = [self._result(*key) for key in main]
        return Run(results, rows, settings, (), dict(sorted(sweep.items())[::-1]), gallery)

    def _keys(self) -> list[tuple[Target, Round]]:
        return [
            (t, played) for t in self._targets for played in self._rounds if t in played.targets
        ]

    def _note(self, played: Round, target: Target, ids: pa.Array, found: Arrays) -> None:
        attack = played.crafter.attack
        same_for_all = {
            "target": self._names[target],
            "attack": attack.name,
            "label": None,
            "control": attack.control,
            "keeps_budget": attack.keeps_budget,
            "white_box": played.crafter.knows(target),
        }
        columns = {
            **{name: [value] * len(ids) for name, value in same_for_all.items()},
            **{name: values for name, values in found.items() if name in ROW_SCHEMA.names},
            "image": ids,
        }
        self._rows[target, played].append(pa.record_batch(columns, schema=ROW_SCHEMA))
        new = strips_in(found)
        strips = self._strips[target, played] | new
        self._strips[target, played] = {image: strips[image] for image in drawn(list(strips))}

    def _table(self, target: Target, played: Round | None = None) -> pa.Table:
        played = played or next(r for r in self._rounds if target in r.targets)
        return pa.Table.from_batches(self._rows[target, played])

    def _result(self, target: Target, played: Round) -> Result:
        rows = self._table(target, played)
        result = summarise(rows)
        if not result.white_box:
            result = replace(result, shares_weights_with=tuple(played.crafter.relatives_of(target)))
        if not isinstance(target, Defended):
            return result
        bare = self._table(target.bare)
        truth = true_classes(bare)
        before, after = ((t["clean_prediction"].to_numpy() == truth).mean() for t in (bare, rows))
        return replace(result, defence=str(target.defence), defence_cost=float(before - after))

    def _record(self, target: Target, rows: pa.Table) -> dict[str, object]:
        predicted = {
            output
            for column in ("clean_prediction", "prediction")
            for output in rows[column].unique().to_pylist()
        }
        named = any(label and label.index is None for label in self._targets[target])
        own = output_names(target.model, target.outputs, needed=named) or ()
        names = {output: short_name(own[output]) for output in predicted if output < len(own)}
        for label, output in self._targets[target].items():
            names[output] = short_name(own[output]) if own else str(label)
        listed = {str(output): name for output, name in sorted(names.items())}
        return target.record() | {"name": self._names[target], "class_names": listed}


def _distinct_names(targets: Sequence[Target]) -> dict[Target, str]:
    """Two live modules of one class share a name, and their rows must stay apart."""
    bare = bare_targets(targets)
    counts = Counter(target.name for target in bare)
    names = {
        target: target.name if counts[target.name] == 1 else f"{target.name} #{number}"
        for number, target in enumerate(bare, start=1)
    }
    defended = (target for target in targets if isinstance(target, Defended))
    return names | {target: f"{names[target.bare]} + {target.defence}" for target in defended}
