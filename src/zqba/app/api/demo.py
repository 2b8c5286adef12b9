"""`zqba.demo`"""

import os
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import PIL.Image
import PIL.ImageOps

from zqba.app.api.evaluate import evaluate
from zqba.core import seeds
from zqba.core.extras import import_extra
from zqba.core.storage.folders import RUN_FOLDER
from zqba.core.storage.locking import output_path
from zqba.core.storage.privacy import shareable_json
from zqba.evaluation.reports.run_folder import write_run
from zqba.evaluation.results.run import Run

# The photo of each class, among those inside scikit-image's wheel.
PHOTOS = {"cat": "chelsea.png", "coffee": "coffee.png", "motorcycle": "motorcycle_left.png"}
CROPS, SIDE = 8, 256
CREDITS = """\
The images are crops of three photos that come with scikit-image:

cat         Stefan van der Walt, CC0
coffee      Rachel Michetti, CC0
motorcycle  The Middlebury 2014 stereo benchmark, by Scharstein and others
"""


def demo(output: str | os.PathLike[str] = "zqba-demo", *, progress: bool = True) -> Run:
    """Runs the default test on a small pretrained model, with images in three classes.

    The images are crops of three photos, so they show how a run works, and measure little.

    Args:
        output: The run folder to write. It also gets the `images` and the `model.py`, so that the
            command in its report repeats the run.
        progress: Show progress on standard error.

    Returns:
        The run, as `evaluate` returns it.

    Raises:
        InputError: If the `demo` extra is not installed, or a model cannot be downloaded.

    Example:
        >>> run = zqba.demo("zqba-demo")  # doctest: +SKIP
    """
    photos, final = files(import_extra("skimage.data", "demo", "The demo")), output_path(output)
    with RUN_FOLDER.staged(final) as folder:
        for label, name in PHOTOS.items():
            with (photos / name).open("rb") as file:
                _write_crops(PIL.Image.open(file), folder / "images" / label)
        (folder / "credits.txt").write_text(CREDITS)
        (folder / "model.py").write_bytes((files("zqba.app") / "demo_model.py").read_bytes())
        inputs = _inputs_in(folder)
        run = evaluate(inputs["images"], inputs["target"], progress=progress)
        # The folder is about to move, so the run names its inputs by where they will be.
        arguments = run.settings["arguments"] | shareable_json(_inputs_in(final))
        settings = {**run.settings, "images": "crops of three photos", "arguments": arguments}
        write_run(run := replace(run, settings=settings), folder)
    return run


def _inputs_in(folder: Path) -> dict[str, str]:
    return {"images": f"{folder}/images", "target": f"{folder}/model.py:build,name=MobileNetV2"}


def _write_crops(photo: PIL.Image.Image, folder: Path) -> None:
    """Writes squares from near the middle of a landscape photo, and mirrors every other one."""
    folder.mkdir(parents=True)
    random = seeds.generator(0, folder.name)
    for number in range(CROPS):
        side = photo.height * random.uniform(0.7, 1)
        left = (photo.width - side) * random.uniform(0.25, 0.75)
        top = (photo.height - side) * random.uniform()
        box = left, top, left + side, top + side
        crop = photo.resize((SIDE, SIDE), PIL.Image.Resampling.BICUBIC, box)
        (PIL.ImageOps.mirror(crop) if number % 2 else crop).save(folder / f"{number}.png")
