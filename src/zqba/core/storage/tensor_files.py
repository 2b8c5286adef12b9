"""safetensors files that say what they are: banks, checkpoints and unfinished trainings."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from zqba.core.errors import InputError, describe
from zqba.core.storage.atomic import hidden_sibling, keep_if_different, move_file, staged_file
from zqba.core.storage.locking import UNFINISHED, reserve

Metadata = Mapping[str, str]

TYPE_NAMES = {torch.float32: "F32", torch.uint8: "U8"}


@dataclass(frozen=True)
class TensorFormat:
    """A kind of safetensors file, recognised by the name and version in its metadata."""

    noun: str
    version: int
    advice: str  # How to get a sound file of this kind.
    is_result: bool = True  # Unlike a result, an unfinished state is replaced without a trace.

    @property
    def name(self) -> str:
        return f"zqba-{self.noun}"

    def write(self, path: Path, tensors: Mapping[str, Tensor], metadata: Metadata) -> None:
        """Writes the file in one step. One at `path` is replaced only if it is of this format."""
        self.require_replaceable(path)
        packed, places = {}, set()
        for name, tensor in tensors.items():
            # A network may tie two of its weights together, and safetensors refuses shared memory.
            is_shared = (place := tensor.untyped_storage().data_ptr()) in places
            packed[name] = tensor.detach().to("cpu", copy=is_shared).contiguous()
            places.add(place)
        with staged_file(path) as staging:
            try:
                save_file(packed, staging, self._stamped(metadata))
            except SafetensorError as error:
                raise OSError(f"Cannot write {path} ({describe(error)})") from error
            _sort_header(staging)
            if self.is_result:
                keep_if_different(path.resolve(), staging, self.noun)

    def header(self, tensors: Mapping[str, Tensor], metadata: Metadata) -> bytes:
        """Returns all that comes before the tensors' values, which need not exist yet.

        safetensors itself can only write whole tensors. With the widest type first, as it orders
        them, this header and then the values make the same file as `write`.
        """
        fields: dict[str, object] = {"__metadata__": self._stamped(metadata)}
        end = 0
        for name, tensor in tensors.items():
            offsets = end, (end := end + tensor.nbytes)
            dtype = TYPE_NAMES[tensor.dtype]
            fields[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": offsets}
        text = _sorted_json(fields)
        text += b" " * (-len(text) % 8)
        return len(text).to_bytes(8, "little") + text

    def publish(self, finished: Path, path: Path) -> None:
        """Moves a file that was written elsewhere to `path`, with the same care as `write`."""
        self.require_replaceable(path)
        keep_if_different(path.resolve(), finished, self.noun)
        move_file(finished, path)

    @contextmanager
    def reading(self, path: Path) -> Iterator[tuple[dict[str, Tensor], Metadata]]:
        """Yields memory-mapped tensors and metadata. An error in the block counts as damage."""
        if not path.is_file():
            raise InputError(f"There is no {self.noun} at {path}. {self.advice}")
        try:
            with safe_open(path, framework="pt") as file:
                metadata = file.metadata() or {}
                if metadata.get("format") != self.name:
                    raise ValueError("it holds other tensors")
                if int(metadata["format_version"]) > self.version:
                    raise InputError(
                        f"{path} has {self.noun} format {metadata['format_version']}, and this "
                        f"zqba reads up to {self.version}. Upgrade zqba."
                    )
                tensors = {name: file.get_tensor(name) for name in list(file.keys())}
            yield tensors, metadata
        except InputError:
            raise
        except (SafetensorError, ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"{path} is damaged or is not a {self.noun} ({describe(error)}). {self.advice}"
            ) from error

    @contextmanager
    def reserve(self, path: Path) -> Iterator[Path]:
        """Reserves `path` for one job, and yields a hidden workspace beside it."""
        self.require_replaceable(path)
        with reserve(workspace := hidden_sibling(path, f"{UNFINISHED}-")):
            yield workspace

    def require_replaceable(self, path: Path) -> None:
        """Refuses a path that holds anything else, such as somebody's only copy of a model."""
        is_empty = not path.exists() or (path.is_file() and path.stat().st_size == 0)
        if not is_empty and not self.can_read(path):
            raise InputError(f"{path} exists and is not a {self.noun}. Give -o another file name.")

    def claims(self, path: Path) -> bool:
        """Whether the file says that it is of this format, in any version."""
        with suppress(SafetensorError, OSError), safe_open(path, framework="pt") as file:
            return bool((file.metadata() or {}).get("format") == self.name)
        return False

    def can_read(self, path: Path) -> bool:
        try:
            with self.reading(path):
                return True
        except InputError:
            return False

    def _stamped(self, metadata: Metadata) -> dict[str, str]:
        return {"format": self.name, "format_version": str(self.version), **metadata}


def _sort_header(path: Path) -> None:
    """Makes equal contents equal bytes, since safetensors writes metadata in a random order."""
    with path.open("r+b") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
        file.seek(8)
        file.write(_sorted_json(header).ljust(length))


def _sorted_json(header: object) -> bytes:
    return json.dumps(header, sort_keys=True, separators=(",", ":")).encode()
