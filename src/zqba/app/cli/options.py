"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from zqba.core import defaults

BUDGET, RUNNING = "Budget", "Running"

Images = Annotated[
    str,
    Argument(
        metavar="IMAGES",
        help="An image, a folder, class folders, a Parquet or .npz file, or cifar10:test.",
    ),
]
Bank = Annotated[str | None, Option(metavar="FILE", help="A bank from `zqba bank`.")]
Surrogates = Annotated[
    list[str] | None,
    Option(
        metavar="MODEL",
        help="What `refined` follows: auto, which is pretrained backbones fitted to your classes, "
        "or a model. Repeats.",
        show_default="auto",
    ),
]
Steps = Annotated[
    int | None,
    Option(
        help="Passes of each surrogate that `refined` spends on an image.",
        show_default=f"{defaults.REFINING_STEPS}; with auto, about {defaults.AUTO_PASSES} in all",
    ),
]
Data = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        help="Holds the named datasets, or the images that a Parquet file points to.",
        show_default="download datasets once",
    ),
]
Labels = Annotated[
    Path | None, Option(metavar="TABLE", help="A CSV table of file names and their labels.")
]
Bits = Annotated[
    int | None,
    Option(metavar="N", help="The bits in use in 16-bit files that do not declare them."),
]
Targets = Annotated[
    list[str],
    Option(
        metavar="MODEL",
        help=f"{defaults.MODEL_FORMS}. Settings follow commas: `model.onnx,size=256,crop=224,"
        "mean=imagenet,std=imagenet,classes=names.txt,offset=1`. Repeats.",
    ),
]
Defences = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="Such as jpeg:75, resize:0.5, blur:1 or bits:4. Repeats."),
]
FailUnder = Annotated[
    float | None,
    Option(metavar="ACCURACY", help="Exit with 1 if a worst-case accuracy is lower (0..1)."),
]
UseLabels = Annotated[
    bool, Option(" /--no-labels", help="Treat the images as unlabelled.", show_default=False)
]
Weight = Annotated[float, Option(help="The weight of the map in the paper's attacks.")]
Select = Annotated[
    defaults.Selection,
    Option(metavar="HOW", help="How the paper's attacks choose a map: see `zqba list`."),
]
MinSsim = Annotated[float, Option(help="The lowest SSIM of any image.", rich_help_panel=BUDGET)]
MaxLinf = Annotated[
    int, Option(help="The most that a value may move, in 8-bit levels.", rich_help_panel=BUDGET)
]
Seed = Annotated[int, Option(help="Fixes every random choice.", rich_help_panel=RUNNING)]
Limit = Annotated[
    int | None, Option(metavar="N", help="Use only N images.", rich_help_panel=RUNNING)
]
BatchSize = Annotated[
    int | None,
    Option(
        metavar="N",
        help="Images per pass of a model.",
        show_default="suits the model",
        rich_help_panel=RUNNING,
    ),
]
Device = Annotated[
    str | None,
    Option(help="Such as cpu, cuda:1 or mps.", show_default="CUDA if any", rich_help_panel=RUNNING),
]
Precision = Annotated[
    defaults.Precision,
    Option(
        help="auto uses bfloat16 where faster, but never for a target.", rich_help_panel=RUNNING
    ),
]
Ray = Annotated[
    str | None,
    Option(
        metavar="ADDRESS",
        help="Work on this Ray cluster: HOST:PORT or auto.",
        rich_help_panel=RUNNING,
    ),
]
