"""Every option, declared once: its type, its default and its help.

A Python function takes the fields of one class here as its arguments, and its command takes them
as options. Nothing heavy is imported, so that `zqba --help` is quick.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from zqba.attacks.banks import MAP_KINDS
from zqba.core import defaults
from zqba.models.networks import NETWORKS

if TYPE_CHECKING:
    from zqba.attacks.banks.bank import Bank
    from zqba.core.images import Label
    from zqba.data import LabelsLike
    from zqba.models.sources import ModelLike

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Option:
    """The help for one option, and how the command differs from the Python function.

    Attributes:
        python: What the docstring adds to the help.
        cli: The type that the command parses, where it is not the Python type.
        flags: The option's names in the command, where they do not follow from the keyword.
        limit: "file:Class" in `zqba.budget`. The option's value makes that limit of the budget.
        criterion: "file:Class" in `zqba.core`. The option's value makes that criterion.
    """

    help: str
    metavar: str | None = None
    python: str = ""
    cli: Any = None
    flags: tuple[str, ...] = ()
    limit: str | None = None
    criterion: str | None = None


def declared(options: Any) -> dict[str, Option]:
    """Returns the declaration of each field of a class of options, by its keyword."""
    return {field.name: field.type.__metadata__[0] for field in fields(options)}  # type: ignore[union-attr]


def _output(what: str) -> Option:
    python = "Without it, nothing is written. With it, a stopped call goes on when it is repeated."
    return Option(f"The {what} to write.", python=python, cli=Path, flags=("--output", "-o"))


def _models(help: str) -> Option:
    python = "Also a module or callable from RGB in 0..1 to scores, a `Model`, or a list of these."
    return Option(help, "MODEL", python, list[str])


@dataclass(frozen=True, kw_only=True)
class CommonOptions:
    data: Annotated[
        PathLike | None,
        Option(
            "The folder that holds the named datasets, or the images that a Parquet file points "
            "to. Without it, named datasets are downloaded once.",
            "DIR",
            cli=Path,
        ),
    ] = None
    device: Annotated[
        str | None,
        Option("The torch device, such as cpu or cuda:1. By default, CUDA if there is one."),
    ] = None


@dataclass(frozen=True, kw_only=True)
class SeedOption:
    seed: Annotated[int, Option("Fixes every random choice.")] = 0


@dataclass(frozen=True, kw_only=True)
class ReadingOptions(CommonOptions):
    labels: Annotated[
        "LabelsLike | None",
        Option(
            "A CSV table of file names and their labels.",
            "TABLE",
            python="For images in memory, a number or name for each.",
            cli=Path,
        ),
    ] = None
    bits: Annotated[
        int | None, Option("How many bits the data uses in 16-bit files that do not declare it.")
    ] = None
    limit: Annotated[int | None, Option("Use only this many images.")] = None
    batch_size: Annotated[int | None, Option("Images per pass. By default, to suit a model.")] = (
        None
    )


@dataclass(frozen=True)
class ImageOptions(ReadingOptions):
    images: Annotated[
        Any,
        Option(
            "An image, a folder, class folders, a Parquet or .npz file, or cifar10:test.",
            "IMAGES",
            python="Also an array, a tensor, a list of images or an indexable dataset.",
            cli=str,
        ),
    ]
    _: KW_ONLY
    use_labels: Annotated[
        bool,
        Option(
            "Without the labels, a model is scored against its own clean predictions.",
            flags=(" /--no-labels",),
        ),
    ] = True


@dataclass(frozen=True, kw_only=True)
class JobOptions(ReadingOptions, SeedOption):
    precision: Annotated[
        defaults.Precision, Option("auto runs surrogates and training in bfloat16 if it is faster.")
    ] = "auto"
    progress: Annotated[bool, Option("Show progress on standard error.")] = True


@dataclass(frozen=True, kw_only=True)
class LimitOptions:
    budget: Annotated[
        defaults.BudgetName,
        Option(f"invisible adds a lowest JOD of {defaults.INVISIBLE_JOD} to the paper's limits."),
    ] = "paper"
    min_ssim: Annotated[
        float, Option("The lowest SSIM that an attacked image may have.", limit="min_ssim:MinSsim")
    ] = defaults.MIN_SSIM
    max_linf: Annotated[
        int, Option("The most that any value may move, in 8-bit levels.", limit="max_linf:MaxLinf")
    ] = defaults.MAX_LINF
    min_jod: Annotated[
        float | None,
        Option(
            "The lowest ColorVideoVDP score that an attacked image may have. 10 is no visible "
            "difference, and at 9 three people in four prefer the original.",
            "J",
            limit="min_jod:MinJod",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class BudgetOptions(LimitOptions, ImageOptions, JobOptions):
    defence: Annotated[
        str | Sequence[str] | None,
        Option(
            "One or more defences that the attack must get through, such as jpeg:75. `evaluate` "
            "also scores each target behind each of them.",
            "NAME",
            cli=list[str],
        ),
    ] = None
    ray: Annotated[str | None, Option("The Ray cluster to work on: HOST:PORT or auto.")] = None


@dataclass(frozen=True, kw_only=True)
class AttackOptions(BudgetOptions):
    from_class: Annotated[
        str | int | Sequence[str | int] | None,
        Option(
            "Attack and count only the images of one or more classes.",
            "CLASS",
            cli=list[str],
            flags=("--from",),
        ),
    ] = None
    toward: Annotated[
        "str | int | Label | None",
        Option(
            "An attack succeeds only if the model then answers this class, whose own images are "
            "left out. A class is given by its name or its number.",
            "CLASS",
            cli=str,
            criterion="targeted:TargetedMisclassification",
        ),
    ] = None
    bank: Annotated[
        "Bank | PathLike | None",
        Option("A bank from `zqba bank`. By default, a shipped one.", "FILE", "Or a `Bank`.", str),
    ] = None
    surrogate: Annotated[
        "ModelLike | Sequence[ModelLike] | None",
        _models(
            "One or more models whose gradients `refined` follows. By default auto: pretrained "
            "backbones, which are downloaded once and fitted to your classes."
        ),
    ] = None
    steps: Annotated[
        int | None,
        Option(
            "The passes of each surrogate that `refined` spends on an image. By default "
            f"{defaults.REFINING_STEPS} or, with auto, about {defaults.AUTO_PASSES} in all. It is "
            f"{defaults.TARGETED_EFFORT} times that with a chosen class."
        ),
    ] = None
    weight: Annotated[float, Option("The map's weight in the paper's attacks.")] = defaults.WEIGHT
    select: Annotated[
        defaults.Selection, Option("How the paper's attacks choose a map: see `zqba list`.", "HOW")
    ] = "random"


@dataclass(frozen=True)
class CheckOptions(ImageOptions):
    target: Annotated[
        "ModelLike | Sequence[ModelLike]",
        _models(
            f"One or more models to measure: {defaults.MODEL_FORMS}. Settings follow commas, as in "
            "`model.onnx,size=224,classes=names.txt`."
        ),
    ]


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(AttackOptions, CheckOptions):
    output: Annotated[PathLike | None, _output("run folder")] = None
    attack: Annotated[
        str | Callable[..., Any] | Sequence[str | Callable[..., Any]] | None,
        Option(
            "One or more attacks from `zqba list`. By default refined and learned, and with a bank "
            "of the paper's maps also zqba.",
            "NAME",
            python="Also your own: a callable from images and labels to images.",
            cli=list[str],
        ),
    ] = None
    queries: Annotated[
        int | None, Option("The most queries that square or zoo may spend on one image.")
    ] = None
    sweep: Annotated[
        bool, Option("Also measure at other floors: of JOD if the budget has one, or else of SSIM.")
    ] = False
    white_box: Annotated[bool, Option("Also run refined on each target's own gradients.")] = False
    controls: Annotated[bool, Option("Also run noise and a checkerboard, for comparison.")] = True
    checks: Annotated[bool, Option("Stop early where `zqba check` would find a problem.")] = True
    cache: Annotated[
        PathLike | None,
        Option(
            f"A folder for up to {defaults.CACHE_GIGABYTES} GB of the changes that `refined` "
            "makes, which later runs on the same images reuse.",
            "DIR",
            cli=Path,
        ),
    ] = None
    omit_pictures: Annotated[
        bool, Option("Keep no copy of any image, in the run or in its report.")
    ] = False


@dataclass(frozen=True, kw_only=True)
class PerturbOptions(AttackOptions):
    output: Annotated[PathLike | None, _output("folder of PNGs")] = None
    attack: Annotated[
        str | None,
        Option(
            "An attack from `zqba list`. By default the one that the bank was made for, which is "
            "learned for a shipped one. With a surrogate or a class to aim at, it is refined.",
            "NAME",
        ),
    ] = None


@dataclass(frozen=True)
class BankOptions(BudgetOptions):
    surrogate: Annotated[
        "ModelLike | Sequence[ModelLike]",
        _models("The model to take maps from, named as a target is. Learned maps take several."),
    ]
    _: KW_ONLY
    output: Annotated[PathLike | None, _output("safetensors file")] = None
    maps: Annotated[str, Option(f"The kind of map: {', '.join(MAP_KINDS)}.", "KIND")] = "guided"
    thumbnails: Annotated[
        bool, Option("Also store a 32 px copy of each image, to select maps by similarity.")
    ] = False
    steps: Annotated[int, Option("Optimiser steps for learned maps.")] = defaults.LEARNING_STEPS


TRAINING_IMAGES = Option(
    "cifar10, cifar100, tiny-imagenet, or labelled images in any form that `evaluate` takes. Of a "
    "folder with `train` beside `test` or `val`, only `train` is used.",
    "IMAGES",
    cli=str,
)


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(JobOptions):
    output: Annotated[PathLike | None, _output("safetensors file")] = None
    epochs: Annotated[
        int | None,
        Option(
            f"Passes over the images. By default {defaults.EPOCHS} from scratch, "
            f"{defaults.FINE_TUNING_EPOCHS} to fine-tune and {defaults.HARDENING_EPOCHS} to harden."
        ),
    ] = None
    mirror: Annotated[
        bool | None,
        Option("Also train on mirrored images. By default, only for the three named datasets."),
    ] = None


@dataclass(frozen=True)
class TrainOptions(TrainingOptions):
    dataset: Annotated[Any, TRAINING_IMAGES]
    network: Annotated[
        str,
        Option(f"timm:NAME, or one of {', '.join(NETWORKS)}.", "NAME"),
    ]
    _: KW_ONLY
    size: Annotated[
        int | None,
        Option(
            "The side that the network sees. By default a timm network's own, or else the "
            "images', from 32 to 224."
        ),
    ] = None
    pretrained: Annotated[
        bool, Option("Start from ImageNet weights, as timm's networks always do.")
    ] = False


@dataclass(frozen=True)
class HardenOptions(LimitOptions, TrainingOptions):
    images: Annotated[Any, TRAINING_IMAGES]
    model: Annotated[
        "ModelLike",
        Option("The torch model to harden a copy of, named as a target is.", "MODEL", cli=str),
    ]
    _: KW_ONLY
    surrogate: Annotated[
        "ModelLike | Sequence[ModelLike] | None",
        _models(
            "One or more models to train against, beside the model itself. By default, two small "
            "pretrained ones that `evaluate` does not use."
        ),
    ] = None


@dataclass(frozen=True)
class ReproduceOptions(CommonOptions, SeedOption):
    profile: Annotated[
        defaults.Profile,
        Option("smoke runs every step in minutes, cpu a part of the grid in hours, and full all."),
    ]
    output: Annotated[
        PathLike,
        Option("The folder for models, banks and results.", cli=Path, flags=("--output", "-o")),
    ]
