"""What `zqba harden` writes: a plain state dict, whose header says how to build its network.

The header names timm's, torchvision's, Hugging Face's and zqba's own networks. Any other network
takes the user's code or files, and a file of weights must not be able to make zqba run those. So
that link is kept in the cache of the account that hardened it, under the file's hash.
"""

import json
import re
import warnings
from dataclasses import asdict, replace
from pathlib import Path

import torch

from zqba.core.errors import InputError, SetupWarning, describe
from zqba.core.storage.privacy import shareable
from zqba.models.hardening import HARDENED
from zqba.models.model import Model
from zqba.models.networks import NETWORKS
from zqba.models.preprocessing import Preprocessing
from zqba.models.sources import load_named
from zqba.models.sources.files import digest
from zqba.models.sources.settings import Settings
from zqba.models.sources.weights import holds_weights

PUBLISHED = re.compile(r"(timm|torchvision):[\w.]+|hf:\w[\w.-]*/\w[\w.-]*")
STORED_SETTINGS = (
    *("classes", "own_classes", "offset", "channels"),
    *("output", "output_subset", "task", "threshold", "positive"),
)


def save_hardened(model: Model, path: Path) -> None:
    assert model.hardening is not None
    assert holds_weights(model.network)
    contents = {
        "source": model.source and shareable(model.source),
        "preprocessing": asdict(model.preprocessing),
        "settings": {name: getattr(model, name) for name in STORED_SETTINGS},
    }
    metadata = {key: json.dumps(value) for key, value in contents.items()}
    metadata["hardening"] = model.hardening.as_json()
    HARDENED.write(path, model.network.state_dict(), metadata)
    if model.source is None or _is_published(model.source):
        return
    try:
        (link := _link_of(path)).parent.mkdir(parents=True, exist_ok=True)
        link.write_text(json.dumps(model.source))
    except OSError as error:  # The file is whole, and hours of work should not end in an error.
        message = f"Cannot write {link} ({describe(error)}). {_how_to_open(path, model.source)}"
        warnings.warn(message, SetupWarning, stacklevel=4)


def load(name: str, _settings: Settings) -> Model:
    with HARDENED.reading(path := Path(name).expanduser()) as (_, metadata):
        source, stored = json.loads(metadata["source"]), json.loads(metadata["settings"])
        settings = {key: stored[key] for key in STORED_SETTINGS}
        preprocessing = Preprocessing(**json.loads(metadata["preprocessing"]))
    if not (isinstance(source, str) and _is_published(source)):
        if not (link := _link_of(path)).is_file():
            raise InputError(
                f"{path} has the weights of a network that takes your own code or files to build, "
                f"and zqba runs none unasked. {_how_to_open(path, source)}"
            )
        source = json.loads(link.read_text())
    if source in NETWORKS:
        model = load_named(f"{source}:{path}", {})
    else:
        # A transformer is built for one size of input.
        height, width = preprocessing.framed_size((1, 1))
        size = {"size": f"{height}x{width}"} if preprocessing.resize else {}
        model = load_named(source, {"weights": str(path), **size})
    return replace(model, name="", preprocessing=preprocessing, **settings)


def _how_to_open(path: Path, source: str | None) -> str:
    if source is None:
        return f"Give it as FILE.py:FUNCTION,weights={path}, or as the `weights` of a zqba.Model."
    return f"Give the model as {source},weights={path}, with any settings that it had."


def _is_published(source: str) -> bool:
    return source in NETWORKS or bool(PUBLISHED.fullmatch(source))


def _link_of(path: Path) -> Path:
    return Path(torch.hub.get_dir(), "zqba-hardened", digest([path]))
