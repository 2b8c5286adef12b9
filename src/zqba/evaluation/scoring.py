"""Scoring targets on clean and attacked images. A zero-query attack runs once for all of them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import pyarrow as pa

from zqba.attacks import Attack, QueryAttack
from zqba.datasets import Stream
from zqba.evaluation.crafting import Crafter
from zqba.models.classes import OutputsByLabel
from zqba.models.target import Target
from zqba.results import ROW_SCHEMA, Run, summarise


def score(
    stream: Stream,
    targets: Mapping[Target, OutputsByLabel],
    crafters: Sequence[Crafter],
) -> Run:
    names = _distinct_names(list(targets))
    rows: dict[tuple[Target, Attack], list[pa.RecordBatch]] = defaultdict(list)
    for pictures in stream:
        clean_predictions = {target: target.predict(pictures) for target in targets}
        for crafter in crafters:
            asks = isinstance(crafter.attack, QueryAttack)
            crafted = [] if asks else crafter.craft(pictures)
            for target, outputs in targets.items():
                labels = [outputs.get(picture.label) for picture in pictures]
                if asks:
                    truths = zip(labels, clean_predictions[target], strict=True)
                    classes = [clean if label is None else label for label, clean in truths]
                    crafted = crafter.query(pictures, classes, target)
                same_for_all = {
                    "target": names[target],
                    "attack": crafter.attack.name,
                    "control": crafter.attack.control,
                    "keeps_budget": crafter.attack.keeps_budget,
                    "white_box": crafter.knows(target),
                }
                columns = {
                    "image": [picture.id for picture in pictures],
                    "label": labels,
                    "clean_prediction": clean_predictions[target],
                    "prediction": target.predict([image.picture for image in crafted]),
                    "ssim": [image.ssim for image in crafted],
                    "psnr": [image.psnr for image in crafted],
                    "linf": [image.linf for image in crafted],
                    "queries": [image.queries for image in crafted],
                    **{name: [value] * len(pictures) for name, value in same_for_all.items()},
                }
                rows[target, crafter.attack].append(pa.record_batch(columns, schema=ROW_SCHEMA))

    tables = [
        pa.Table.from_batches(rows[t, crafter.attack]) for t in targets for crafter in crafters
    ]
    settings = {
        "images": stream.images.name,
        "targets": [target.record() | {"name": names[target]} for target in targets],
        "attacks": [crafter.record() for crafter in crafters],
    }
    return Run(list(map(summarise, tables)), pa.concat_tables(tables), settings, stream.skipped)


def _distinct_names(targets: Sequence[Target]) -> dict[Target, str]:
    """Two live modules of one class share a name, and their rows must stay apart."""
    counts = Counter(target.name for target in targets)
    return {
        target: target.name if counts[target.name] == 1 else f"{target.name} #{number}"
        for number, target in enumerate(targets, start=1)
    }
