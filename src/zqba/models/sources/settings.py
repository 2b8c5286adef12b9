"""What a user states about one model, after its name: `model.onnx,size=256,crop=224`."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from zqba.core.errors import InputError, describe
from zqba.core.images import Size
from zqba.data.text_files import read_text
from zqba.models.model import Model
from zqba.models.preprocessing import IMAGENET, Preprocessing, channels_named
from zqba.models.sources.weights import with_weights_from

Settings = Mapping[str, str]

PREPROCESSING_KEYS = ("size", "crop", "interpolation", "mean", "std", "range")
DECISION_KEYS = ("task", "threshold", "positive")
KEYS = (
    *PREPROCESSING_KEYS,
    *("channels", "classes", "offset", "name", "output", "weights"),
    *DECISION_KEYS,
)
SERVER_KEYS = ("batch", "rate", "timeout", "retries", "token")
MAX_SIDE, MAX_NUMBER = 8192, 10**6
# A comma before `key=`, unless it is in a model's path, as in `run,lr=0.1/model.onnx`.
DIVIDER = re.compile(
    r",\s*(weights|[A-Za-z_-]+(?!\s*=[^,]*[/\\][^,]*\.(?:onnx|pt2|safetensors|py:)))\s*="
)
# A password may hold a slash or a comma, and `pathlib` leaves a URL only one of its slashes.
WITH_PASSWORD = re.compile(r"(?i)(?:://|https?:/)(?:[^/]*@|[^/:]*:(?!\d+/(?:.*/)?v2/).*@)")
URL_FORM = (
    "A server's URL is http(s)://HOST/v2/models/NAME, with no password or query. "
    "Put a token in the environment variable ZQBA_TOKEN."
)


def split_settings(specification: str) -> tuple[str, Settings]:
    """Returns the model's name and its settings. A path or a value may hold commas of its own."""
    # This comes first, since other messages, and a model's name, repeat what was given.
    if WITH_PASSWORD.search(specification):
        raise InputError(URL_FORM)
    name, *parts = DIVIDER.split(specification)
    return name, dict(zip(map(str.lower, parts[::2]), map(str.strip, parts[1::2]), strict=True))


def require_known(settings: Settings, own: Collection[str]) -> None:
    """Refuses a setting unless every model has it, or it is one of this source's `own`."""
    known = dict.fromkeys([*KEYS, *own])
    for key in settings:
        if key not in known:
            hint = "That is for a server." if key in SERVER_KEYS else f"It has {', '.join(known)}."
            raise InputError(f"This model has no setting {key}=. {hint}")


def setting[T](settings: Settings, key: str, parse: Callable[[str], T], default: T) -> T:
    """Parses one setting, and names it in the message if its value is wrong."""
    if key not in settings:
        return default
    try:
        return parse(settings[key])
    except InputError:
        raise
    except (ValueError, TypeError, LookupError) as error:
        raise InputError(f"Cannot use {key}={settings[key]} ({describe(error)}).") from error


def with_settings(model: Model, settings: Settings) -> Model:
    """Replaces what the model brought with whatever the settings state, and keeps the rest."""
    if "weights" in settings:
        model = with_weights_from(model, settings["weights"], model.name)
    own = model.preprocessing
    white = setting(settings, "range", positive, 1.0)
    # A model's own mean and std are for 0..1 already, as are ImageNet's.
    own_std = [1 / white] * 3 if own.std == Preprocessing.std else own.std
    channels = setting(settings, "channels", channels_named, model.channels)
    # Numbers are given in the model's channel order, but ImageNet's belong to their colours.
    order = slice(None, None, -1 if channels == "bgr" else 1)
    mean = setting(settings, "mean", partial(_colour, IMAGENET.mean[order], white), own.mean)
    if "mean" in settings and max(mean) > 1:
        raise InputError("This mean is for pixels in 0..255. Add range=255, or divide it by 255.")
    preprocessing = replace(
        own,
        resize=setting(settings, "size", _size, own.resize),
        # The model's own crop was meant for its own size, so a new size removes it.
        crop=setting(settings, "crop", _size, None if "size" in settings else own.crop),
        interpolation=settings.get("interpolation", own.interpolation),
        mean=mean,
        std=setting(settings, "std", partial(_colour, IMAGENET.std[order], white), own_std),
    )
    square = MAX_SIDE, MAX_SIDE
    sides = zip(preprocessing.framed_size(square), preprocessing.resized_size(square), strict=True)
    if "crop" in settings and any(crop > side for crop, side in sides):
        raise InputError("This crop is larger than the resized image. Give a larger size=.")
    return replace(
        model,
        preprocessing=preprocessing,
        classes=setting(settings, "classes", _class_names, model.classes),
        own_classes=model.own_classes or (model.classes if "classes" in settings else None),
        channels=channels,
        output=setting(settings, "output", _position_or_name, model.output),
        offset=setting(settings, "offset", int, model.offset),
        task=setting(settings, "task", _task, model.task),
        threshold=setting(settings, "threshold", _numbers, model.threshold),
        positive=setting(settings, "positive", _position_or_name, model.positive),
        name=settings.get("name") or model.name,
    )


def positive(text: str) -> float:
    if not 0 < (value := float(text)) <= MAX_NUMBER:
        raise ValueError(f"it must be above 0, and at most {MAX_NUMBER:,}")
    return value


def _position_or_name(text: str) -> int | str:
    if not text:
        raise ValueError("give a position or a name")
    return int(text) if re.fullmatch(r"0|-?[1-9]\d*", text) else text


def _task(text: str) -> Any:
    return re.sub("[-_ ]", "", text.lower())


def _numbers(text: str) -> list[float]:
    return [float(value) for value in text.strip("[]()").split(",")]


def _size(text: str) -> int | Size:
    sides = [int(side) for side in re.split(r"[x,]", text.strip("[]()"))]
    if len(sides) > 2 or not 0 < min(sides) <= max(sides) <= MAX_SIDE:
        raise ValueError(f"give one side or HEIGHTxWIDTH, up to {MAX_SIDE}")
    return sides[0] if len(sides) == 1 else (sides[0], sides[1])


def _colour(imagenet: Any, white: float, text: str) -> Any:
    if text == "imagenet":
        return imagenet
    values = [value / white for value in _numbers(text)]
    return values * 3 if len(values) == 1 else values


def _class_names(text: str) -> Any:
    """Reads names with commas, a JSON list or index-to-name object, or a file of JSON or lines."""
    if not text.startswith(("[", "{")) and ("," not in text or text.endswith((".txt", ".json"))):
        text = read_text(Path(text).expanduser()).strip()
        if not text.startswith(("[", "{")):
            lines = [line.strip() for line in text.splitlines()]
            if not all(lines):
                raise ValueError(f"line {lines.index('') + 1} is empty, which would shift the rest")
            return lines
    if not text.startswith(("[", "{")):
        return [name.strip() for name in text.split(",")]
    names = json.loads(text)
    listed = names if isinstance(names, list) else [names[str(i)] for i in range(len(names))]
    return [name if isinstance(name, str) else ", ".join(name) for name in listed]
