"""A bank as one safetensors file: the tensor `maps`, and the rest as JSON in the metadata."""

import json
import os
from dataclasses import asdict
from pathlib import Path

from zqba.attacks.banks.bank import MAX_BANK_BYTES, Bank
from zqba.budget.shaping import CENTRE_BIAS
from zqba.core.errors import InputError, Skipped
from zqba.core.images import LARGEST_THUMBNAIL, Label
from zqba.core.storage.locking import output_path
from zqba.core.storage.privacy import shareable_json
from zqba.core.storage.tensor_files import TensorFormat

BANK = TensorFormat("bank", 1, "Make one with `zqba bank`.")


def save_bank(bank: Bank, path: str | os.PathLike[str], *, thumbnails: bool = False) -> None:
    """Writes a bank to a safetensors file, either whole or not at all.

    Args:
        bank: The bank to write.
        path: The file. A different bank that is already there is kept beside it, renamed.
        thumbnails: Also store a 32 px copy of each source image, to select maps by similarity.

    Raises:
        InputError: If `path` holds anything but a bank.
        OSError: If the file cannot be written.

    Example:
        >>> bank = zqba.bank("photos", "model.py:build", limit=3, progress=False)
        >>> zqba.save_bank(bank, "three-maps.safetensors")
    """
    sources = bank.thumbnails if thumbnails else None
    tensors = {
        "maps": bank.maps,
        "keys": bank.keys,
        "thumbnails": sources,
        "grey_map": bank.grey_map,
    }
    present = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    BANK.write(output_path(path), present, metadata_of(bank))


def metadata_of(bank: Bank) -> dict[str, str]:
    """Returns all that a file holds of a bank besides its tensors."""
    classes = {label: number for number, label in enumerate(dict.fromkeys(bank.labels))}
    contents = {
        "provenance": shareable_json(bank.provenance),
        "classes": [label and asdict(label) for label in classes],
        "map_classes": [classes[label] for label in bank.labels],
        "source_digests": bank.source_digests,
        "scale": bank.scale,
        "centre_bias": bank.centre_bias,
        "skipped": [asdict(skipped) for skipped in bank.skipped],
    }
    return {"kind": bank.kind} | {key: json.dumps(value) for key, value in contents.items()}


def load_bank(path: str | os.PathLike[str]) -> Bank:
    """Opens a bank that this or any earlier version of zqba wrote.

    Args:
        path: The safetensors file.

    Returns:
        The bank. Its maps stay on disk, and are read as they are used.

    Raises:
        InputError: If the file is missing, damaged, too large or from a later version of zqba.

    Example:
        >>> _ = zqba.bank("photos", "model.py:build", limit=2, output="two-maps.safetensors")
        >>> len(zqba.load_bank("two-maps.safetensors"))
        2
    """
    with BANK.reading(Path(path).expanduser()) as (tensors, metadata):
        classes = [fields and Label(**fields) for fields in json.loads(metadata["classes"])]
        labels = [classes[number] for number in json.loads(metadata["map_classes"])]
        maps = tensors["maps"]
        if maps.ndim != 4 or maps.shape[:2] != (len(labels), 3) or not maps.numel():
            raise ValueError(f"its maps are shaped {tuple(maps.shape)}")
        if "grey_map" in tensors and tensors["grey_map"].shape != maps.shape[1:]:
            raise ValueError(f"its grey map is shaped {tuple(tensors['grey_map'].shape)}")
        if maps.nbytes > MAX_BANK_BYTES:
            raise InputError(
                f"{path} is over the limit of {MAX_BANK_BYTES >> 30} GB. Use fewer maps."
            )
        return Bank(
            kind=metadata["kind"],
            maps=maps,
            labels=labels,
            source_digests=json.loads(metadata["source_digests"]),
            provenance=json.loads(metadata["provenance"]),
            skipped=[Skipped(**fields) for fields in json.loads(metadata["skipped"])],
            scale=json.loads(metadata["scale"]),
            keys=tensors.get("keys"),
            thumbnails=tensors.get("thumbnails"),
            centre_bias=float(metadata.get("centre_bias", CENTRE_BIAS)),
            grey_map=tensors.get("grey_map"),
        )


def shipped_bank(short_side: int) -> Bank:
    """Opens the learned bank that comes with zqba for images of about this size."""
    name = "thumbnails" if short_side <= LARGEST_THUMBNAIL else "photos"
    return load_bank(Path(__file__).with_name(f"{name}.safetensors"))
