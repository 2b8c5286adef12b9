"""The paper's three datasets by name, such as `cifar10:test`: found in a folder, or downloaded."""

import os
import re
import tempfile
from dataclasses import replace
from http.client import HTTPException
from pathlib import Path
from typing import Any, NamedTuple

import torch

from zqba.core.errors import InputError, describe
from zqba.core.storage.atomic import STAGING_PREFIX
from zqba.data.collection import Images, row_entries
from zqba.data.sources import Request, open_source
from zqba.data.sources.cifar import open_cifar
from zqba.data.sources.splits import shards_of, split_folders, split_named, split_shards


class Dataset(NamedTuple):
    name: str
    title: str
    classes: int
    held_out: str  # The split that results are reported on.
    sizes: tuple[int, int]  # Of the training split and of that one.
    url: str
    md5: str
    folder: str  # What the archive unpacks to.


CIFAR10 = Dataset(
    name="cifar10",
    title="CIFAR-10",
    classes=10,
    held_out="test",
    sizes=(50_000, 10_000),
    url="https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
    md5="c58f30108f718f92721af3b95e74349a",
    folder="cifar-10-batches-py",
)
CIFAR100 = CIFAR10._replace(
    name="cifar100",
    title="CIFAR-100",
    classes=100,
    url="https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
    md5="eb9058c3a382ffc7106e4002c42a8d85",
    folder="cifar-100-python",
)
TINY_IMAGENET = Dataset(
    name="tiny-imagenet",
    title="Tiny ImageNet",
    classes=200,
    held_out="val",
    sizes=(100_000, 10_000),
    url="https://cs231n.stanford.edu/tiny-imagenet-200.zip",
    md5="90528d7ca1a48142e341f4ef8d21d0de",
    folder="tiny-imagenet-200",
)
DATASETS = {dataset.name: dataset for dataset in (CIFAR10, CIFAR100, TINY_IMAGENET)}


def dataset_named(source: object) -> Dataset | None:
    """Finds the dataset that a source names, unless a file or folder has that name."""
    if not isinstance(source, str) or Path(source).exists():
        return None
    return DATASETS.get(source.partition(":")[0])


def training_split(source: Any) -> Any:
    """Returns the training split of a source that has splits, and any other source as it is."""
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
        if split_shards(folder).keys() & {"val", "test"}:
            return shards_of(folder, "train") or source
    return source


def open_named(request: Request) -> Images | None:
    """Lists `NAME:SPLIT` from the folder given as --data, or else from torch's cache."""
    if (dataset := dataset_named(request.source)) is None:
        return None
    name, _, split = request.source.partition(":")
    if split not in ("train", dataset.held_out):
        raise InputError(f"Give a split: {name}:train or {name}:{dataset.held_out}.")
    if not (root := request.data or _download(dataset)).is_dir():
        raise InputError(f"--data must be a folder, and {root} is not one.")
    outer = [path for path in [root, *sorted(root.glob("*/"))] if _is_named(path, dataset)]
    inner = [path for up in outer for path in sorted(up.glob("*/")) if _is_named(path, dataset)]
    for folder in [*outer, *inner, root]:
        images = open_cifar(folder, split)
        if images is None and (subfolder := _subfolder(folder, split)):
            images = open_source(Request(subfolder, data=request.data))
        elif images is None and (shards := shards_of(folder, split)):
            # Ids seed the attacks, and stored reproductions know these images by their rows.
            images = open_source(Request(shards, data=request.data))
            images = replace(images, entries=row_entries(entry.label for entry in images.entries))
        if images is None:
            continue
        # A folder that is not named after the dataset may well hold one of the others.
        missing = dataset.classes - len({entry.label for entry in images.usable_entries()})
        if missing == 0 or (missing > 0 and _is_named(folder, dataset)):
            return replace(images, name=request.source)
    raise InputError(
        f"{root} does not hold {request.source}. It should have the unpacked {dataset.folder}, "
        f"{name}/{split}.parquet or class folders in {name}/{split}. Or leave --data out."
    )


def _is_named(folder: Path, dataset: Dataset) -> bool:
    """Whether a folder's name starts with the dataset's. "CIFAR-100" is not CIFAR-10's."""
    plain = re.sub(r"[\W_]", "", folder.absolute().name.lower())
    return re.match(f"{dataset.name.replace('-', '')}(?!0)", plain) is not None


def _subfolder(folder: Path, split: str) -> Path | None:
    names = ("val", "valid", "validation") if split == "val" else (split,)
    return next((folder / name for name in names if (folder / name).is_dir()), None)


def _download(dataset: Dataset) -> Path:
    """Returns the cache of datasets, in which this one appears whole and checked, or not at all."""
    cache = Path(torch.hub.get_dir(), "zqba-datasets")
    if (cache / dataset.folder).is_dir():
        return cache
    from torchvision.datasets.utils import download_and_extract_archive

    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=cache) as staging:
        try:
            download_and_extract_archive(dataset.url, staging, md5=dataset.md5)
        except (OSError, HTTPException, RuntimeError) as error:
            raise InputError(
                f"Cannot download {dataset.url} ({describe(error)}). Check the connection, or "
                "give --data a folder that holds the dataset."
            ) from error
        Path(staging, dataset.folder).rename(cache / dataset.folder)
    return cache
