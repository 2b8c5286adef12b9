"""A bank as one safetensors file: the tensor `maps`, and the rest as JSON in the metadata."""

import json
import os
from dataclasses import asdict
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from zqba.banks.bank import Bank
from zqba.errors import InputError, Skipped, describe
from zqba.images import LARGEST_THUMBNAIL, Label
from zqba.outputs import staged_file

FORMAT = "zqba-bank"
FORMAT_VERSION = 1


def save_bank(bank: Bank, path: str | os.PathLike[str]) -> None:
    """Writes the bank atomically. A file at `path` is replaced only if it is a bank."""
    path = Path(path).expanduser()
    require_replaceable(path)
    classes = {label: number for number, label in enumerate(dict.fromkeys(bank.labels))}
    contents = {
        "provenance": bank.provenance,
        "classes": [label and asdict(label) for label in classes],
        "map_classes": [classes[label] for label in bank.labels],
        "source_digests": bank.source_digests,
        "scale": bank.scale,
        "skipped": [asdict(skipped) for skipped in bank.skipped],
    }
    metadata = {"format": FORMAT, "format_version": str(FORMAT_VERSION), "kind": bank.kind}
    metadata |= {key: json.dumps(value) for key, value in contents.items()}
    tensors = {"maps": bank.maps.contiguous()} | ({} if bank.keys is None else {"keys": bank.keys})
    with staged_file(path) as staging:
        try:
            save_file(tensors, staging, metadata)
        except SafetensorError as error:
            raise OSError(f"Cannot write {path} ({describe(error)})") from error
        _sort_header(staging)


def load_bank(path: str | os.PathLike[str]) -> Bank:
    """Opens a bank. Its maps are read from disk as they are used."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"There is no bank at {path}. Make one with `zqba bank`.")
    try:
        return _read(path)
    except InputError:
        raise
    except (SafetensorError, ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"{path} is damaged or is not a bank ({describe(error)}). Make one with `zqba bank`."
        ) from error


def shipped_bank(short_side: int) -> Bank:
    """The learned bank that comes with zqba for images of about this size."""
    name = "thumbnails" if short_side <= LARGEST_THUMBNAIL else "photos"
    return load_bank(Path(__file__).with_name(f"{name}.safetensors"))


def require_replaceable(path: Path) -> None:
    """Refuses a path that holds anything but a bank, such as the weights of a model."""
    if not path.exists() or (path.is_file() and path.stat().st_size == 0):
        return
    try:
        load_bank(path)
    except InputError:
        raise InputError(f"{path} exists and is not a bank. Give -o another file name.") from None


def _read(path: Path) -> Bank:
    with safe_open(path, framework="pt") as file:
        metadata = file.metadata() or {}
        if metadata.get("format") != FORMAT:
            raise ValueError("it holds other tensors")
        if int(metadata["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{path} has bank format {metadata['format_version']}, and this zqba reads up to "
                f"{FORMAT_VERSION}. Upgrade zqba."
            )
        maps = file.get_tensor("maps")
        keys = file.get_tensor("keys") if "keys" in list(file.keys()) else None
    classes = [fields and Label(**fields) for fields in json.loads(metadata["classes"])]
    labels = [classes[number] for number in json.loads(metadata["map_classes"])]
    if maps.ndim != 4 or maps.shape[:2] != (len(labels), 3) or not maps.numel():
        raise ValueError(f"its maps are shaped {tuple(maps.shape)}")
    return Bank(
        kind=metadata["kind"],
        maps=maps,
        labels=labels,
        source_digests=json.loads(metadata["source_digests"]),
        provenance=json.loads(metadata["provenance"]),
        skipped=[Skipped(**fields) for fields in json.loads(metadata["skipped"])],
        scale=json.loads(metadata["scale"]),
        keys=keys,
    )


def _sort_header(path: Path) -> None:
    """safetensors writes metadata in a random order, and the same bank must be the same bytes."""
    with path.open("r+b") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
        file.seek(8)
        file.write(json.dumps(header, sort_keys=True, separators=(",", ":")).encode().ljust(length))
