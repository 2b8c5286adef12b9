"""`file.py:function`: the user's own code, which builds the model."""

import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from zqba.core.errors import InputError, describe
from zqba.models.model import Model
from zqba.models.sources.digests import digest, python_files
from zqba.models.sources.live import live_model
from zqba.models.sources.settings import Settings

_model_folders: set[Path] = set()


def load_python_file(file: str, function: str, settings: Settings) -> Model:
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"{file} does not exist. Give the path of the file that builds the model.")
    try:
        with _neighbours_importable(path.parent), redirect_stdout(sys.stderr):
            build = getattr(_import(path), function, None)
            built = build() if build else None
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        fix = f"See line {lines[-1]}." if lines else "It must be a function with no arguments."
        raise InputError(f"{file}:{function} failed ({describe(error)}). {fix}") from error
    if build is None:
        raise InputError(
            f"{file} defines no {function!r}. Name the function that builds the model."
        )
    if not (isinstance(built, Model) or callable(built)):
        raise InputError(
            f"{file}:{function} returned {type(built).__name__}. It must return a module, a "
            "callable or a zqba.Model."
        )
    model = live_model(built, f"{file}:{function}", sized="size" in settings)
    return replace(model, source_digest=digest(python_files(path), function, model.source_digest))


@contextmanager
def _neighbours_importable(folder: Path) -> Iterator[None]:
    """As for a script. Two models may each have a `config.py`, and each must get its own."""
    for name, module in list(sys.modules.items()):
        package = name.partition(".")[0]
        if (folder / package).is_dir() or (folder / f"{package}.py").is_file():
            origin = getattr(module, "__file__", None) or next(
                iter(getattr(module, "__path__", ())), ""
            )
            earlier = (f / n for f in _model_folders - {folder} for n in (package, f"{package}.py"))
            if any(map(Path(origin).is_relative_to, earlier)):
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
    specification = importlib.util.spec_from_file_location(f"zqba_user_{path.stem}", path)
    assert specification is not None
    module = importlib.util.module_from_spec(specification)
    sys.modules[specification.name] = module  # Dataclasses look their module up there.
    # Cached bytecode would miss an edit of the same length that was made within the same second.
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    return module
