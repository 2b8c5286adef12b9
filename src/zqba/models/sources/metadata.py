"""What an ONNX or TorchScript file records about itself."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress

from zqba.core.errors import InputError
from zqba.models.model import Model
from zqba.models.sources.settings import PREPROCESSING_KEYS, Settings, with_settings

CLASS_KEYS = ("classes", "class_names", "labels", "id2label", "names")
CHANNELS = {"rgb": "rgb", "bgr": "bgr", "grey": "grey", "1": "grey"}  # Ultralytics counts them.


def with_metadata(model: Model, metadata: Mapping[str, str], stated: Settings, name: str) -> Model:
    """The model with the preprocessing and class names in its metadata."""
    task = metadata.get("task", "classify")
    if "classif" not in task.lower() or re.search("multi.?label", task.lower()):
        raise InputError(
            f"The metadata of {name} gives its task as {task!r}, so its largest output is not "
            "the class of an image. Export a model that was trained to classify."
        )
    recorded = _imgsz(metadata) | {k: metadata[k] for k in PREPROCESSING_KEYS if k in metadata}
    if "size" in stated:
        recorded.pop("crop", None)  # It went with the recorded size.
    if channels := CHANNELS.get(metadata.get("channels", "").lower()):
        recorded["channels"] = channels
    # They are read together, since a stated range may be that of a recorded mean.
    recorded |= {key: stated[key] for key in PREPROCESSING_KEYS if key in stated}
    return with_settings(model, recorded | _classes(metadata))


def _imgsz(metadata: Mapping[str, str]) -> dict[str, str]:
    """Ultralytics' classifiers see the central square, or all of an image if theirs is oblong."""
    sides = re.findall(r"\d+", metadata.get("imgsz", ""))
    if not sides or "size" in metadata:
        return {}
    return (
        {"size": sides[0], "crop": sides[0]} if len(set(sides)) == 1 else {"size": "x".join(sides)}
    )


def _classes(metadata: Mapping[str, str]) -> dict[str, str]:
    """Class names are taken only as literal values, so that a model cannot name a file to read."""
    for key in CLASS_KEYS:
        with suppress(KeyError, ValueError, SyntaxError, TypeError):
            if isinstance(names := ast.literal_eval(metadata[key]), list | dict):
                return {"classes": json.dumps(names)}
    return {}
