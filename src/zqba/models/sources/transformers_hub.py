"""`hf:NAME` or a folder: a transformers classifier, with its processor's steps and its classes."""

from pathlib import Path

from zqba.core.errors import InputError, describe
from zqba.models.model import Model
from zqba.models.sources import hf_config
from zqba.models.sources.processors import quiet_transformers, with_processor
from zqba.models.sources.settings import Settings
from zqba.models.sources.timm_hub import load_timm
from zqba.models.sources.weight_files import read_weights
from zqba.models.sources.weights import load_into


def load_hugging_face(name: str, settings: Settings) -> Model:
    """A repository or a folder holds a timm model or a transformers one. Its config says which."""
    folder = Path(name).expanduser()
    name = str(folder) if folder.is_dir() else name
    config = hf_config.read_config(name)
    hf_config.require_single_label(config, name)
    if hf_config.is_timm(config):
        return load_timm(f"{'local-dir' if folder.is_dir() else 'hf-hub'}:{name}", settings)
    return _load_transformers(name, settings)


def _load_transformers(name: str, settings: Settings) -> Model:
    with quiet_transformers("A transformers model") as transformers:
        try:
            network, loading = transformers.AutoModelForImageClassification.from_pretrained(
                name, output_loading_info=True, trust_remote_code=False
            )
        except Exception as error:  # From transformers, the hub's client or the network.
            raise InputError(
                f"Cannot load {name} as an image classifier ({describe(error)}). It needs "
                "weights, config.json and preprocessor_config.json, on huggingface.co or in a "
                "folder."
            ) from error
    if (new := sorted(loading["missing_keys"])) and "weights" not in settings:
        raise InputError(
            f"{name} has no trained classifier layer: transformers reports {new[0]} as newly "
            "initialised. Choose weights that were trained to classify."
        )
    config = network.config
    grey = getattr(getattr(config, "vision_config", config), "num_channels", 3) == 1
    names = hf_config.class_names({"id2label": config.id2label})
    model = Model(network, classes=names, channels="grey" if grey else None)
    if "weights" in settings:
        model = load_into(model, read_weights(settings["weights"].strip()).tensors, name)
    return with_processor(model, name, settings)
