"""What a saved model records about itself, in its own metadata or in a `config.json`."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from zqba.core.errors import InputError
from zqba.core.library_errors import as_input_error
from zqba.models.model import Model, Task
from zqba.models.sources.files import CONFIG_FILE
from zqba.models.sources.settings import PREPROCESSING_KEYS, Settings, with_settings

CLASS_KEYS = ("classes", "class_names", "labels", "id2label", "names")
CHANNELS = {"rgb": "rgb", "bgr": "bgr", "grey": "grey", "1": "grey"}  # Ultralytics counts them.
MULTILABEL_PROBLEM = "multi_label_classification"


def with_metadata(model: Model, metadata: Mapping[str, str], stated: Settings, name: str) -> Model:
    """Gives a model the preprocessing and class names in its ONNX or TorchScript metadata."""
    task = metadata.get("task", "classify")
    if re.search("multi.?label", task.lower()):
        model = replace(model, task="multilabel")
    elif "classif" not in task.lower():
        raise InputError(
            f"The metadata of {name} gives its task as {task!r}, so its largest output is not "
            "the class of an image. Export a model that was trained to classify."
        )
    recorded = {key: metadata[key].strip() for key in PREPROCESSING_KEYS if key in metadata}
    # Ultralytics' classifiers see the central square, or all of an image if `imgsz` is oblong.
    if "size" not in recorded and (sides := re.findall(r"\d+", metadata.get("imgsz", ""))):
        square = {"size": sides[0], "crop": sides[0]}
        recorded = (square if len(set(sides)) == 1 else {"size": "x".join(sides)}) | recorded
    if "size" in stated:
        recorded.pop("crop", None)  # It was meant for the recorded size.
    if channels := CHANNELS.get(metadata.get("channels", "").lower()):
        recorded["channels"] = channels
    for key in CLASS_KEYS:
        # Only literal values count, so that a model cannot name a file for zqba to read.
        with suppress(KeyError, ValueError, SyntaxError, TypeError):
            if isinstance(names := ast.literal_eval(metadata[key]), list | dict):
                recorded.setdefault("classes", json.dumps(names))
    # The user's settings are applied along with these, since a range may be for a recorded mean.
    recorded |= {key: stated[key] for key in PREPROCESSING_KEYS if key in stated}
    return with_settings(model, recorded)


def read_json(path: Path) -> dict[str, Any]:
    with as_input_error(f"Cannot read {path}", "Copy it again."):
        content = json.loads(path.read_bytes())
    return content if isinstance(content, dict) else {}


def read_config(path: Path, name: str) -> dict[str, Any]:
    """Reads a model's `config.json`, and refuses that of a regression model."""
    config = read_json(path)
    if config.get("problem_type") == "regression":
        raise InputError(
            f"The {CONFIG_FILE} of {name} gives its problem_type as regression: its outputs are "
            "quantities, so it has no class to get right. Choose a classifier."
        )
    return config


def task_of(config: Mapping[str, Any]) -> Task | None:
    return "multilabel" if config.get("problem_type") == MULTILABEL_PROBLEM else None


def class_names(config: Mapping[str, Any]) -> list[str] | None:
    """Returns transformers' `id2label` or timm's `label_names`, unless they are placeholders."""
    given = config.get("label_names") or config.get("id2label")
    if isinstance(given, Mapping) and all(str(index).isdecimal() for index in given):
        by_index = {int(index): name for index, name in given.items()}
        count = max(config.get("num_classes") or 0, max(by_index, default=-1) + 1)
        given = [by_index.get(index, f"LABEL_{index}") for index in range(count)]
    names = list(map(str, given)) if isinstance(given, list | tuple) else []
    if all(re.fullmatch(r"LABEL_\d+", name) for name in names):
        return None
    # timm's names may be ids, with the words that people use under `label_descriptions`.
    described = config.get("label_descriptions")
    words = described if isinstance(described, Mapping) else {}
    return [f"{name}, {words[name]}" if name in words else name for name in names]
