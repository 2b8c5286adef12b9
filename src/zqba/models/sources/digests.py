"""Hashes of the files that a model came from, which tell whether it is still the same model."""

import ast
import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path


def digest(files: Iterable[Path], *details: str | None) -> str:
    """A hash of the files' bytes and of any details. The files' names and folders do not count."""
    whole = hashlib.sha256(repr(details).encode())
    for path in files:
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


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
