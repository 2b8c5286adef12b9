"""Libraries that only some features need."""

import importlib
from typing import Any

from zqba.errors import InputError, describe


def import_extra(module: str, extra: str, feature: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{feature} needs {module} ({describe(error)}). Install zqba's extra: "
            f'pip install "zqba[{extra}]"'
        ) from error
