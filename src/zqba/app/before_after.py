"""A picture of clean and attacked images side by side."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from zqba.core.tensors import Raster
from zqba.evaluation.results.gallery import AMPLIFICATION, amplified_difference


class Example(NamedTuple):
    clean: Raster
    attacked: Raster
    clean_caption: str
    attacked_caption: str


def draw_before_after(examples: Sequence[Example], title: str, path: Path) -> None:
    """A column an example: clean, attacked, and their amplified difference."""
    figure = Figure(figsize=(2.7 * len(examples), 8.8), layout="constrained")
    figure.suptitle(title)
    columns = figure.subplots(3, len(examples), squeeze=False).T
    for example, column in zip(examples, columns, strict=True):
        change = amplified_difference(example.clean, example.attacked)
        panels = (
            (example.clean, example.clean_caption),
            (example.attacked, example.attacked_caption),
            (change, f"difference x{AMPLIFICATION}"),
        )
        for axes, (raster, caption) in zip(column, panels, strict=True):
            axes.imshow(raster)
            axes.set_title(caption, fontsize=10)
            axes.set_axis_off()
    figure.savefig(path, dpi=100)
