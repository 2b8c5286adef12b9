"""`file.py:function`: the user's own code, which builds the model."""

import ast
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import replace
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from zqba.core.errors import InputError, describe
from zqba.core.library_errors import is_out_of_memory
from zqba.models.model import Model
from zqba.models.sources.files import digest, existing_file
from zqba.models.sources.live import live_model
from zqba.models.sources.settings import Settings

_model_folders: set[Path] = set()


def load(name: str, settings: Settings) -> Model:
    file, _, function = name.rpartition(":")
    path = existing_file(file, "the file that builds the model").resolve()
    try:
        with _neighbours_importable(path.parent), redirect_stdout(sys.stderr):
            build = getattr(_import(path), function, None)
            built = build() if build else None
    except (Exception, SystemExit) as error:
        if is_out_of_memory(error):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        fix = f"See line {lines[-1]}." if lines else "It must be a function with no arguments."
        raise InputError(f"{name} failed ({describe(error)}). {fix}") from error
    if build is None:
        raise InputError(
            f"{file} defines no {function!r}. Name the function that builds the model."
        )
    if not (isinstance(built, Model) or callable(built)):
        raise InputError(
            f"{name} returned {type(built).__name__}. It must return a module, a callable or a "
            "zqba.Model."
        )
    model = built if isinstance(built, Model) else Model(built)
    model = live_model(model, name, sized="size" in settings)
    source_digest = digest(_source_files(path), function, model.source_digest)
    return replace(model, source=f"{path}:{function}", source_digest=source_digest)


@contextmanager
def _neighbours_importable(folder: Path) -> Iterator[None]:
    """Lets the file import from its own folder, as a script can."""
    # Two models may each have a `config.py`, so those of other models' folders are forgotten.
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        if (folder / package).is_dir() or (folder / f"{package}.py").is_file():
            places = getattr(module, "__path__", ())
            origin = Path(getattr(module, "__file__", None) or next(iter(places), ""))
            earlier = (f / n for f in _model_folders - {folder} for n in (package, f"{package}.py"))
            if any(map(origin.is_relative_to, earlier)):
                del sys.modules[name]
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        if folder not in _model_folders:
            _model_folders.add(folder)
            sys.path.append(str(folder))  # For imports inside `forward`; last, it shadows nothing.


def _import(path: Path) -> ModuleType:
    specification = spec_from_file_location(f"zqba_user_{path.stem}", path)
    assert specification is not None
    module = module_from_spec(specification)
    sys.modules[specification.name] = module  # Dataclasses look their module up there.
    # Cached bytecode would miss an edit of the same length that was made within the same second.
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    return module


def _source_files(path: Path) -> list[Path]:
    """Lists a Python file and those in its folder that it imports, directly or through others."""
    files = [path]
    for file in files:  # The list grows as imports are found.
        with suppress(SyntaxError, ValueError):  # An import that never runs may name anything.
            for imported in _possible_imports(file, path.parent):
                with suppress(OSError):  # The name may be too long for a file.
                    if imported not in files and imported.is_file():
                        files.append(imported)
    return files


def _possible_imports(file: Path, root: Path) -> Iterator[Path]:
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
