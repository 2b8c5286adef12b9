"""What an output may say about its inputs, given that reports and banks are passed on."""

import re
from pathlib import Path, PureWindowsPath
from typing import Any

# At the start of a model's name or of a setting, or after a prefix such as `hf:`.
ABSOLUTE_PATH = re.compile(r"(?:^|(?<=[=:]))(?:/(?!/)|[A-Za-z]:[\\/]|\\\\)(?:(?!,\s*[\w-]+\s*=).)+")
URL = re.compile(r"([a-z][a-z\d+.-]*://)(?:.*@)?([^?#]*).*", re.IGNORECASE | re.DOTALL)
TOKEN_SETTING = re.compile(r",\s*token\s*=(?![A-Z_][A-Z\d_]*(?:,|$))[^,]+")


def shareable(text: str) -> str:
    """Takes absolute paths, passwords and tokens out of a path, a URL or a model's name.

    A path below the working directory becomes relative, and any other keeps only its last part.
    """
    text = URL.sub(r"\1\2", TOKEN_SETTING.sub("", text))
    head, colon, port_and_path = text.partition("://")
    if colon:  # The URL's own path is no path on this machine, but a setting after it may be.
        url, comma, settings = port_and_path.partition(",")
        return f"{head}://{url}{comma}{ABSOLUTE_PATH.sub(_relative, settings)}"
    return ABSOLUTE_PATH.sub(_relative, text)


def shareable_json(value: Any) -> Any:
    """Applies `shareable` to every string in nested lists and dicts."""
    if isinstance(value, dict):
        return {key: shareable_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(shareable_json, value))
    return shareable(value) if isinstance(value, str) else value


def _relative(found: re.Match[str]) -> str:
    path, here = Path(found[0]), Path.cwd()
    # From the root of the disk, a relative path would still show every folder.
    if path.is_relative_to(here) and here != here.parent:
        return path.relative_to(here).as_posix()
    return f".../{PureWindowsPath(found[0]).name}"
