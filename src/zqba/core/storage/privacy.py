"""What an output may say about its inputs, given that reports and banks are passed on."""

import re
from pathlib import Path
from typing import Any

# Any character that does not begin a model's next setting. `run,lr=0.1/` is a folder's name.
WITHIN_PART = r"(?:(?!,\s*[\w-]+\s*=(?!\d[^,]*[/\\])).)"
# At the start of a name or of a setting, or after a prefix such as `hf:`. Not the `//` of a URL.
ABSOLUTE_PATH = re.compile(
    rf"(?:^|(?<==)|(?<=:)(?!//))\s*((?:/|[A-Za-z]:[\\/]|\\\\){WITHIN_PART}+)"
)
# All of a URL after its scheme. The group leaves out the user, the password and the query.
URL = re.compile(rf"(?<=://)(?:{WITHIN_PART}*@)?((?:(?![?#]){WITHIN_PART})*){WITHIN_PART}*")
# A `token=` setting that holds the secret itself, and not the name of a variable.
TOKEN_SETTING = re.compile(r",\s*token\s*=(?![A-Z_][A-Z\d_]*(?:,|$))[^,]+")


def shareable(text: str) -> str:
    """Takes absolute paths, passwords and tokens out of a path, a URL or a model's name.

    A path below the working directory becomes relative, and any other keeps only its last part.
    """
    return ABSOLUTE_PATH.sub(_relative, URL.sub(r"\1", TOKEN_SETTING.sub("", text)))


def shareable_json(value: Any) -> Any:
    """Applies `shareable` to every string in nested lists and dicts."""
    if isinstance(value, dict):
        return {key: shareable_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(shareable_json, value))
    return shareable(value) if isinstance(value, str) else value


def _relative(found: re.Match[str]) -> str:
    path, here = Path(found[1]), Path.cwd()
    # From the root of the disk, a relative path would still show every folder.
    if path.is_relative_to(here) and here != here.parent:
        return path.relative_to(here).as_posix()
    name = re.split(r"[/\\]", found[1].rstrip("/\\"))[-1]
    return f".../{name}"
