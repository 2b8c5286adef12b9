"""Scoring targets on clean and attacked images. Each image is attacked once for all targets."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import pyarrow as pa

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
    rows: dict[tuple[Target, int], list[pa.RecordBatch]] = defaultdict(list)
    for pictures in stream:
        clean_predictions = {target: target.predict(pictures) for target in targets}
        for number, crafter in enumerate(crafters):
            crafted = crafter.craft(pictures)
            for target, outputs in targets.items():
                columns = {
                    "image": [picture.id for picture in pictures],
                    "target": [names[target]] * len(pictures),
                    "attack": [crafter.attack.name] * len(pictures),
                    "label": [outputs.get(picture.label) for picture in pictures],
                    "clean_prediction": clean_predictions[target],
                    "prediction": target.predict([image.picture for image in crafted]),
                    "ssim": [image.ssim for image in crafted],
                    "psnr": [image.psnr for image in crafted],
                    "linf": [image.linf for image in crafted],
                    "queries": [0] * len(pictures),  # A crafter holds no target to query.
                }
                rows[target, number].append(pa.record_batch(columns, schema=ROW_SCHEMA))

    tables, results = [], []
    for target in targets:
        for number, crafter in enumerate(crafters):
            tables.append(pa.Table.from_batches(rows[target, number]))
            summary = summarise(
                tables[-1],
                control=crafter.attack.control,
                keeps_budget=crafter.attack.keeps_budget,
                white_box=crafter.knows_weights(target.fingerprint),
            )
            results.append(summary)
    settings = {
        "images": stream.images.name,
        "targets": [target.record() | {"name": names[target]} for target in targets],
        "attacks": [crafter.record() for crafter in crafters],
    }
    return Run(results, pa.concat_tables(tables), settings, stream.skipped)


def _distinct_names(targets: Sequence[Target]) -> dict[Target, str]:
    """Two live modules of one class share a name, and their rows must stay apart."""
    counts = Counter(target.name for target in targets)
    return {
        target: target.name if counts[target.name] == 1 else f"{target.name} #{number}"
        for number, target in enumerate(targets, start=1)
    }
