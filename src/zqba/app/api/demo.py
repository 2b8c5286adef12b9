"""`zqba.demo`"""

import os

import numpy as np

from zqba.app.api.bank import bank
from zqba.app.api.evaluate import evaluate
from zqba.app.api.perturb import perturb
from zqba.app.before_after import Example, draw_before_after
from zqba.core.extras import import_extra
from zqba.core.storage.folders import RUN_FOLDER
from zqba.core.storage.locking import output_path
from zqba.core.tensors import Raster
from zqba.evaluation.reports.run_folder import write_run
from zqba.evaluation.results.run import Run
from zqba.models.outputs.classes import imagenet_classes, short_name
from zqba.models.preprocessing import Preprocessing
from zqba.models.sources import load_model

SURROGATE = "timm:resnet18.a1_in1k"
TARGETS = ("timm:resnet50.a1_in1k", "timm:mobilenetv2_100.ra_in1k")
PICTURE_NAME = "before-after.png"
# These come inside scikit-image's wheel. The picture shows the first four.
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
    photos = _sample_photos()
    with RUN_FOLDER.staged(output_path(output)) as folder:
        surrogate = load_model(SURROGATE)
        maps = bank(photos, surrogate, progress=progress)
        run = evaluate(photos, TARGETS, bank=maps, surrogate=surrogate, progress=progress)
        shown = run.results[0]
        attacked = perturb(
            photos[:4], attack=shown.attack, surrogate=surrogate, progress=False
        ).images
        rows = run.rows_of(shown)
        examples = [
            Example(
                clean,
                image.pixels,
                f"clean: {_class_name(row['clean_prediction'])}",
                f"SSIM {image.ssim:.3f}: {_class_name(row['prediction'])}",
            )
            for clean, image, row in zip(photos[:4], attacked, rows.to_pylist(), strict=False)
        ]
        title = f"What {shown.target} sees before and after the attack {shown.attack}"
        draw_before_after(examples, title, folder / PICTURE_NAME)
        write_run(run, folder)
    return run


def _sample_photos() -> list[Raster]:
    data = import_extra("skimage.data", "demo", "The demo")
    framing = Preprocessing(resize=256, crop=256, interpolation="bicubic")
    framed = (framing.frame(getattr(data, name)()) for name in PHOTOS)
    return [np.broadcast_to(np.atleast_3d(photo), (256, 256, 3)) for photo in framed]


def _class_name(output: int) -> str:
    return short_name(imagenet_classes()[output])
