"""The `config.json` of a transformers or timm model."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zqba.core.errors import InputError, describe

CONFIG_FILE = "config.json"
OTHER_PROBLEMS = {
    "multi_label_classification": "each output is its own yes or no",
    "regression": "its outputs are quantities",
}


def read_config(name: str) -> dict[str, Any]:
    """From a folder, or from the repository of that name on huggingface.co."""
    from huggingface_hub import hf_hub_download

    if Path(name).is_dir():
        return read_json(Path(name) / CONFIG_FILE)
    try:
        return read_json(Path(hf_hub_download(name, CONFIG_FILE)))
    except Exception as error:  # From the hub's client or the network.
        raise InputError(
            f"Cannot load the {CONFIG_FILE} of {name} ({describe(error)}). Check the name, and "
            "that huggingface.co can be reached."
        ) from error


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} ({describe(error)}). Copy it again.") from error
    return content if isinstance(content, dict) else {}


def is_timm(config: Mapping[str, Any]) -> bool:
    return "architecture" in config and config.get("model_type") in (None, "timm_wrapper")


def require_single_label(config: Mapping[str, Any], name: str) -> None:
    if reason := OTHER_PROBLEMS.get(problem := str(config.get("problem_type"))):
        raise InputError(
            f"The {CONFIG_FILE} of {name} gives its problem_type as {problem}: {reason}, so the "
            "largest is not the class of an image. Choose a single-label classifier."
        )


def class_names(config: Mapping[str, Any]) -> list[str] | None:
    """From transformers' `id2label` or timm's `label_names`, unless they are placeholders."""
    given = config.get("label_names") or config.get("id2label")
    if isinstance(given, Mapping) and all(str(index).isdecimal() for index in given):
        by_index = {int(index): name for index, name in given.items()}
        count = max(config.get("num_classes") or 0, max(by_index, default=-1) + 1)
        given = [by_index.get(index, f"LABEL_{index}") for index in range(count)]
    if not isinstance(given, list | tuple):
        return None
    if all(re.fullmatch(r"LABEL_\d+", str(name)) for name in given):
        return None
    # timm's names may be ids, with the words that people use under `label_descriptions`.
    described = config.get("label_descriptions")
    words = described if isinstance(described, Mapping) else {}
    return [f"{name}, {words[name]}" if name in words else name for name in map(str, given)]
