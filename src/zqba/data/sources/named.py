"""The paper's three datasets by name, such as `cifar10:test`: found in a folder, or downloaded."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from zqba.core.errors import InputError
from zqba.data import cifar
from zqba.data.collection import Images
from zqba.data.downloads import Archive, download
from zqba.data.splits import require_all_shards, shard_groups, split_folders, split_named

SHARD_PATTERNS = "*.parquet", "*/*-?????-of-?????*.parquet"


@dataclass(frozen=True)
class Dataset:
    name: str
    title: str
    classes: int
    held_out: str  # The split that results are reported on.
    sizes: tuple[int, int]  # Of the training split and of that one.
    folder_pattern: str  # What people call its folder, without case or punctuation.
    archive: Archive


DATASETS = {
    dataset.name: dataset
    for dataset in (
        Dataset(
            "cifar10",
            "CIFAR-10",
            10,
            "test",
            (50_000, 10_000),
            r"cifar10(?!0)",
            cifar.CIFAR10_ARCHIVE,
        ),
        Dataset(
            "cifar100",
            "CIFAR-100",
            100,
            "test",
            (50_000, 10_000),
            r"cifar100",
            cifar.CIFAR100_ARCHIVE,
        ),
        Dataset(
            "tiny-imagenet",
            "Tiny ImageNet",
            200,
            "val",
            (100_000, 10_000),
            r"tinyimagenet",
            Archive(
                "https://cs231n.stanford.edu/tiny-imagenet-200.zip",
                "90528d7ca1a48142e341f4ef8d21d0de",
                "tiny-imagenet-200",
            ),
        ),
    )
}


def dataset_named(source: object) -> Dataset | None:
    """A bare name is a dataset's only where no file or folder has it."""
    if not isinstance(source, str) or Path(source).exists():
        return None
    return DATASETS.get(source.partition(":")[0])


def training_split(source: Any) -> Any:
    """The part of a dataset that may be learned from."""
    if dataset := dataset_named(source):
        if source not in (dataset.name, f"{dataset.name}:train"):
            raise InputError(f"Training on {source} would spoil every test. Give {dataset.name}.")
        return f"{dataset.name}:train"
    if isinstance(source, str | os.PathLike):
        folder = Path(source).expanduser()
        for split in split_folders(folder):
            if split_named(split.name) == "train":
                return split
        # A lone train.parquet may be a side file of class folders, so it takes a second split.
        files = (file for pattern in SHARD_PATTERNS for file in folder.glob(pattern))
        if any(split_named(file.name) in ("val", "test") for file in files):
            return _shards_in(folder, "train") or source
    return source


def open_named(
    source: str, data: str | os.PathLike[str] | None, open_split: Callable[[Any], Images]
) -> Images:
    name, _, split = source.partition(":")
    dataset = DATASETS[name]
    if split not in ("train", dataset.held_out):
        raise InputError(f"Give a split: {name}:train or {name}:{dataset.held_out}.")
    if data is None:
        root = Path(torch.hub.get_dir(), "zqba-datasets")
        download(dataset.archive, root)
    elif not (root := Path(data).expanduser()).is_dir():
        raise InputError(f"--data must be a folder, and {root} is not one.")

    for folder in _folders_of(dataset, root):
        if folder.name in cifar.LAYOUTS:
            images = cifar.open_cifar(folder, split)
        elif found := _folder_in(folder, split) or _shards_in(folder, split):
            images = open_split(found)
        else:
            continue
        # Unnamed, the folder may well hold one of the other datasets.
        classes = len({entry.label for entry in images.usable_entries()})
        if classes == dataset.classes or (classes < dataset.classes and _names(dataset, folder)):
            return replace(images, name=source)
    raise InputError(
        f"{root} does not hold {source}. It should have the unpacked {dataset.archive.folder}, "
        f"{name}/{split}.parquet or class folders in {name}/{split}. Or leave --data out."
    )


def _folders_of(dataset: Dataset, root: Path) -> list[Path]:
    named = [path for path in [root, *sorted(root.glob("*/"))] if _names(dataset, path)]
    inner = [
        path for folder in named for path in sorted(folder.glob("*/")) if _names(dataset, path)
    ]
    return [*named, *inner, root]


def _names(dataset: Dataset, folder: Path) -> bool:
    plain = re.sub(r"[\W_]", "", folder.absolute().name.lower())
    return re.match(dataset.folder_pattern, plain) is not None


def _folder_in(folder: Path, split: str) -> Path | None:
    names = ("val", "valid", "validation") if split == "val" else (split,)
    return next((folder / name for name in names if (folder / name).is_dir()), None)


def _shards_in(folder: Path, split: str) -> Sequence[Path]:
    """A split's Parquet files: in the folder, or one level down as Hugging Face nests them."""
    for pattern in SHARD_PATTERNS:
        groups = shard_groups(folder.glob(pattern)).values()
        found = [files for files in groups if split_named(files[0].name) == split]
        if found:
            # "train.parquet" is the split itself, and "train_labels.parquet" is not.
            files = min(found, key=lambda files: len(files[0].name))
            require_all_shards(files)
            return files
    return []
