"""`zqba.demo`"""

import os

import numpy as np
from matplotlib.figure import Figure

from zqba.app.api.bank import bank
from zqba.app.api.evaluate import evaluate
from zqba.app.api.perturb import perturb
from zqba.core.extras import import_extra
from zqba.core.storage.folders import RUN_FOLDER
from zqba.core.storage.locking import output_path
from zqba.core.tensors import Raster
from zqba.evaluation.perturbing import Perturbed
from zqba.evaluation.reports.run_folder import write_run
from zqba.evaluation.results.gallery import AMPLIFICATION, amplified_difference
from zqba.evaluation.results.run import Run
from zqba.models.outputs.classes import imagenet_classes, short_name
from zqba.models.preprocessing import Preprocessing
from zqba.models.sources import load_model

SURROGATE = "timm:resnet18.a1_in1k"
TARGETS = ("timm:resnet50.a1_in1k", "timm:mobilenetv2_100.ra_in1k")
PICTURE_NAME = "before-after.png"
SHOWN = 4
# These come inside scikit-image's wheel.
PHOTOS = (
    *("chelsea", "coffee", "astronaut", "rocket"),
    *("camera", "brick", "coins", "grass", "gravel", "hubble_deep_field"),
)


def demo(output: str | os.PathLike[str] = "zqba-demo", *, progress: bool = True) -> Run:
    """Runs the whole job on ten sample photos, with pretrained models that it downloads once.

    Args:
        output: The run folder to write. It also gets a before-and-after picture.
        progress: Show progress on standard error.

    Returns:
        The run, as `evaluate` returns it.

    Raises:
        InputError: If the `demo` extra is not installed, or a model cannot be downloaded.

    Example:
        >>> run = zqba.demo("zqba-demo")  # doctest: +SKIP
    """
    photos = sample_photos()
    with RUN_FOLDER.staged(output_path(output)) as folder:
        surrogate = load_model(SURROGATE)
        maps = bank(photos, surrogate, progress=progress)
        run = evaluate(photos, TARGETS, bank=maps, surrogate=surrogate, progress=progress)
        attack, shown = run.results[0].attack, photos[:SHOWN]
        attacked = perturb(shown, attack=attack, surrogate=surrogate, progress=False)
        _before_and_after(run, shown, attacked).savefig(folder / PICTURE_NAME, dpi=100)
        write_run(run, folder)
    return run


def sample_photos() -> list[Raster]:
    data = import_extra("skimage.data", "demo", "The demo")
    framing = Preprocessing(resize=256, crop=256, interpolation="bicubic")
    framed = (framing.frame(getattr(data, name)()) for name in PHOTOS)
    return [np.broadcast_to(np.atleast_3d(photo), (256, 256, 3)) for photo in framed]


def _before_and_after(run: Run, photos: list[Raster], attacked: Perturbed) -> Figure:
    """Draws a column for each photo: clean, attacked, and their amplified difference."""
    result, names = run.results[0], list(map(short_name, imagenet_classes()))
    figure = Figure(figsize=(2.7 * len(photos), 8.8), layout="constrained")
    figure.suptitle(f"What {result.target} sees before and after the attack {result.attack}")
    columns, rows = figure.subplots(3, len(photos)).T, run.rows_of(result).to_pylist()
    for column, clean, image, row in zip(columns, photos, attacked.images, rows, strict=False):
        panels = {
            f"clean: {names[row['clean_prediction']]}": clean,
            f"SSIM {image.ssim:.3f}: {names[row['prediction']]}": image.pixels,
            f"difference x{AMPLIFICATION}": amplified_difference(clean, image.pixels),
        }
        for axes, (caption, raster) in zip(column, panels.items(), strict=True):
            axes.imshow(raster)
            axes.set_title(caption, fontsize=10)
            axes.set_axis_off()
    return figure
