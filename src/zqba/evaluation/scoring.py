"""Scoring targets on clean and attacked images, a chunk at a time."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from zqba.datasets import Stream
from zqba.evaluation.rounds import Round, Truths
from zqba.images import Picture
from zqba.journal import Arrays, kept
from zqba.models.classes import OutputsByLabel, output_names
from zqba.models.target import Defended, Target
from zqba.results import ROW_SCHEMA, Result, summarise, true_classes
from zqba.results.gallery import Example, drawn
from zqba.results.run import Run

Targets = Mapping[Target, OutputsByLabel]


def score(stream: Stream, targets: Targets, rounds: Sequence[Round]) -> Run:
    tally = _Tally(targets, rounds)
    for pictures in stream:
        tally.add(pictures)
    return replace(tally.run(stream.images.name), skipped=stream.skipped)


class _Tally:
    def __init__(self, targets: Targets, rounds: Sequence[Round]) -> None:
        self._targets, self._rounds, self._names = targets, rounds, _distinct_names(list(targets))
        self._rows: dict[tuple[Target, Round], list[pa.RecordBatch]] = defaultdict(list)
        self._strips: dict[tuple[Target, Round], dict[str, bytes]] = defaultdict(dict)
        self._digest = 0  # A sum, so that the order of the images does not matter.

    def add(self, pictures: Sequence[Picture]) -> None:
        for picture in pictures:
            described = f"{picture.id} {picture.label} {picture.digest}".encode()
            self._digest += int.from_bytes(hashlib.sha256(described).digest()[:8])
        truths = {target: self._truths(target, pictures) for target in self._targets}
        for played in self._rounds:
            shown = {target: list(self._strips[target, played]) for target in played.targets}
            outcome = kept("round", partial(played.play, pictures, truths, shown))
            for number, target in enumerate(played.targets):
                self._note(played, target, pictures, truths[target], _part(outcome, number))

    def run(self, images: str) -> Run:
        main = [key for key in self._keys() if not key[1].swept]
        sweep: dict[float, list[Result]] = defaultdict(list)
        if any(played.swept for played in self._rounds):
            for target, played in self._keys():
                if played.sweepable:
                    sweep[played.crafter.kit.budget.min_ssim].append(self._result(target, played))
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

    def _truths(self, target: Target, pictures: Sequence[Picture]) -> Truths:
        clean = kept("clean", lambda: {"classes": np.array(target.predict(pictures))})["classes"]
        outputs = self._targets[target]
        return Truths(np.array([outputs[p.label] for p in pictures]) if outputs else None, clean)

    def _note(
        self,
        played: Round,
        target: Target,
        pictures: Sequence[Picture],
        truths: Truths,
        part: Arrays,
    ) -> None:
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
            **{name: [value] * len(pictures) for name, value in same_for_all.items()},
            **({} if truths.labels is None else {"label": truths.labels}),
            "image": [picture.id for picture in pictures],
            "clean_prediction": truths.clean,
            **{name: values for name, values in part.items() if name in ROW_SCHEMA.names},
        }
        self._rows[target, played].append(pa.record_batch(columns, schema=ROW_SCHEMA))
        new = {pictures[int(k)].id: png.tobytes() for k, png in part.items() if k.isdecimal()}
        strips = self._strips[target, played] | new
        self._strips[target, played] = {image: strips[image] for image in drawn(list(strips))}

    def _table(self, target: Target, played: Round | None = None) -> pa.Table:
        played = played or next(r for r in self._rounds if target in r.targets)
        return pa.Table.from_batches(self._rows[target, played])

    def _result(self, target: Target, played: Round) -> Result:
        rows = self._table(target, played)
        result = summarise(rows)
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
        names = {output: own[output].partition(",")[0] for output in predicted if output < len(own)}
        for label, output in self._targets[target].items():
            names[output] = own[output].partition(",")[0] if own else str(label)
        listed = {str(output): name for output, name in sorted(names.items())}
        return target.record() | {"name": self._names[target], "class_names": listed}


def _part(outcome: Arrays, number: int) -> Arrays:
    prefix = f"{number}/"
    return {k.removeprefix(prefix): array for k, array in outcome.items() if k.startswith(prefix)}


def _distinct_names(targets: Sequence[Target]) -> dict[Target, str]:
    """Two live modules of one class share a name, and their rows must stay apart."""
    bare = [target for target in targets if not isinstance(target, Defended)]
    counts = Counter(target.name for target in bare)
    names = {
        target: target.name if counts[target.name] == 1 else f"{target.name} #{number}"
        for number, target in enumerate(bare, start=1)
    }
    defended = (target for target in targets if isinstance(target, Defended))
    return names | {target: f"{names[target.bare]} + {target.defence}" for target in defended}
