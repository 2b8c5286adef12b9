"""CIFAR-10 and CIFAR-100 as their authors publish them: pickled, or as binary records."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from zqba.core.errors import InputError
from zqba.core.images import Entry, Label
from zqba.data.collection import Images, row_id
from zqba.data.downloads import Archive

Contents = tuple[NDArray[np.uint8], Sequence[int], Sequence[str]]  # Rasters, labels, class names.

CIFAR10_ARCHIVE = Archive(
    "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
    "c58f30108f718f92721af3b95e74349a",
    "cifar-10-batches-py",
)
CIFAR100_ARCHIVE = Archive(
    "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
    "eb9058c3a382ffc7106e4002c42a8d85",
    "cifar-100-python",
)
VALUES = 3 * 32 * 32


def open_cifar(folder: Path, split: str) -> Images:
    rasters, indices, names = LAYOUTS[folder.name](folder, split)
    labels = [Label(names[index], index) for index in indices]
    entries = [Entry(row_id(row, label), label, row) for row, label in enumerate(labels)]
    return Images(folder.name, entries, lambda rows: (rasters[row] for row in rows), [folder])


def _pickled(folder: Path, split: str) -> Contents:
    from torchvision.datasets import CIFAR10, CIFAR100

    reader = CIFAR10 if folder.name == CIFAR10.base_folder else CIFAR100
    try:
        # torchvision compares each file with its published checksum before it unpickles it.
        dataset = reader(folder.parent, train=split == "train")
    except RuntimeError as error:
        raise InputError(
            f"The files in {folder} are missing or differ from the published ones, so they are "
            "not unpickled. Download the dataset again."
        ) from error
    return dataset.data, dataset.targets, dataset.classes


def _binary(folder: Path, split: str) -> Contents:
    is_cifar10 = folder.name.startswith("cifar-10-")
    names_file = "batches.meta.txt" if is_cifar10 else "fine_label_names.txt"
    pattern = "data_batch_?.bin" if is_cifar10 and split == "train" else f"{split}*.bin"
    label_bytes = 1 if is_cifar10 else 2  # The coarse label comes first.
    names = (folder / names_file).read_text(encoding="ascii").split()
    raw = np.frombuffer(b"".join(map(Path.read_bytes, sorted(folder.glob(pattern)))), np.uint8)
    record = label_bytes + VALUES
    indices = raw[label_bytes - 1 :: record]
    if not raw.size or raw.size % record or indices.max() >= len(names):
        raise InputError(f"{folder / pattern} is missing or damaged. Download the dataset again.")
    planes = raw.reshape(-1, record)[:, label_bytes:].reshape(-1, 3, 32, 32)
    return planes.transpose(0, 2, 3, 1), indices.tolist(), names


LAYOUTS = {
    CIFAR10_ARCHIVE.folder: _pickled,
    CIFAR100_ARCHIVE.folder: _pickled,
    "cifar-10-batches-bin": _binary,
    "cifar-100-binary": _binary,
}
