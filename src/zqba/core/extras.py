"""Libraries that only some features need."""

import importlib
from typing import Any

from zqba.core.errors import InputError, describe


def import_extra(module: str, extra: str, feature: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        # Not "zqba[...]": that name on PyPI is not this project's.
        raise InputError(
            f"{feature} needs {module} ({describe(error)}). In the folder that you installed zqba "
            f'from, run: pip install ".[{extra}]"'
        ) from error
