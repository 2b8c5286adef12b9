"""CIFAR-10 and CIFAR-100 as their authors publish them: pickled, or as binary records."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from zqba.core.errors import InputError
from zqba.core.images import Label
from zqba.data.collection import Images
from zqba.data.sources.arrays import array_images

Contents = tuple[np.ndarray, Sequence[int], Sequence[str]]  # Pixels, labels and class names.


def open_cifar(folder: Path, split: str) -> Images | None:
    """Lists a split of an unpacked archive, or returns None if the folder is not named as one."""
    if folder.name in ("cifar-10-batches-py", "cifar-100-python"):
        pixels, indices, names = _pickled(folder, split)
    elif folder.name in ("cifar-10-batches-bin", "cifar-100-binary"):
        pixels, indices, names = _binary(folder, split)
    else:
        return None
    return array_images(folder, pixels, (Label(names[index], index) for index in indices))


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
    record = label_bytes + 3 * 32 * 32
    indices = raw[label_bytes - 1 :: record]
    if not raw.size or raw.size % record or indices.max() >= len(names):
        raise InputError(f"{folder / pattern} is missing or damaged. Download the dataset again.")
    return raw.reshape(-1, record)[:, label_bytes:].reshape(-1, 3, 32, 32), indices.tolist(), names
