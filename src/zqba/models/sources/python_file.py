"""`file.py:function`: the user's own code, which builds the model."""

import importlib.util
import sys
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType

from zqba.errors import InputError, describe
from zqba.models.model import Model


def load_python_file(file: str, function: str) -> Model:
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"{file} does not exist. Give the path of the file that builds the model.")
    # As for a script, the file's neighbours can be imported.
    sys.path.insert(0, str(path.parent))
    try:
        with redirect_stdout(sys.stderr):
            build = getattr(_import(path), function, None)
            built = build() if build else None
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{file}:{function} failed ({describe(error)}). It must take no arguments and "
            "return the model."
        ) from error
    finally:
        sys.path.remove(str(path.parent))
    if build is None:
        raise InputError(
            f"{file} defines no {function!r}. Name the function that builds the model."
        )
    if isinstance(built, Model):
        return built
    if not callable(built):
        raise InputError(
            f"{file}:{function} returned {type(built).__name__}. It must return a module, a "
            "callable or a zqba.Model."
        )
    return Model(built)


def _import(path: Path) -> ModuleType:
    specification = importlib.util.spec_from_file_location(f"zqba_user_{path.stem}", path)
    assert specification is not None
    assert specification.loader is not None
    module = importlib.util.module_from_spec(specification)
    sys.modules[specification.name] = module  # Dataclasses look their module up there.
    specification.loader.exec_module(module)
    return module
