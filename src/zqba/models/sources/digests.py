"""Hashes of the files that a model came from, which tell whether it is still the same model."""

import ast
import hashlib
import mmap
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

# How protobuf spells the entry `location: FILE` of a tensor that is stored outside an ONNX file,
# up to the length of the name. Searching for it spares users from installing the onnx package.
ONNX_LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?)([\x01-\x7f])")


def digest(files: Iterable[Path], *details: str | None) -> str:
    """A hash of the files' bytes and of any details. The files' names and folders do not count."""
    whole = hashlib.sha256(repr(details).encode())
    for path in files:
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


def onnx_files(path: Path) -> list[Path]:
    """An ONNX file, and the external data files that it names."""
    names = set()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for match in ONNX_LOCATION.finditer(content):
            low, high = match.groups()
            length = (low[0] & 0x7F) + (high[0] << 7) if low else high[0]
            names.add(content[match.end() : match.end() + length].decode(errors="replace"))
    inside = (name for name in map(Path, sorted(names)) if not (name.anchor or ".." in name.parts))
    return [path, *filter(_is_file, (path.parent / name for name in inside))]


def python_files(path: Path) -> list[Path]:
    """A Python file, and the files in its folder that it imports, directly or through others."""
    files = [path]
    for file in files:  # The list grows as imports are found.
        with suppress(SyntaxError, ValueError):  # An import that never runs may name anything.
            for imported in _imported_files(file, path.parent):
                if imported not in files and _is_file(imported):
                    files.append(imported)
    return files


def _imported_files(file: Path, root: Path) -> Iterator[Path]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        start, package = root, ""
        if isinstance(node, ast.ImportFrom):
            start = file.parents[min(node.level, len(file.parents)) - 1] if node.level else root
            package = node.module or ""
        for alias in node.names:
            module = start
            for part in filter(None, f"{package}.{alias.name}".split(".")):
                module /= part
                yield from (module.with_suffix(".py"), module / "__init__.py")


def _is_file(path: Path) -> bool:
    with suppress(OSError):  # The name may be too long for a file.
        return path.is_file()
    return False
