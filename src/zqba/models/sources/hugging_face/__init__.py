"""`hf:NAME`, or a folder with a `config.json`: a model that transformers or timm saved."""

from dataclasses import replace
from pathlib import Path

from zqba.core.errors import InputError
from zqba.core.library_errors import as_input_error
from zqba.models.model import Model
from zqba.models.sources import timm_models
from zqba.models.sources.files import CONFIG_FILE
from zqba.models.sources.hugging_face.processors import quiet_transformers, with_processor
from zqba.models.sources.metadata import class_names, read_config, task_of
from zqba.models.sources.settings import Settings
from zqba.models.sources.weights import load_into, read_weights

OWN_SETTINGS = ("weights",)


def load(name: str, settings: Settings) -> Model:
    from huggingface_hub import hf_hub_download

    name = name.removeprefix("hf:")
    if (folder := Path(name).expanduser()).is_dir():
        name, place, file = str(folder), "local-dir", folder / CONFIG_FILE
    else:
        fix = "Check the name, and that huggingface.co can be reached."
        with as_input_error(f"Cannot load the {CONFIG_FILE} of {name}", fix):
            place, file = "hf-hub", Path(hf_hub_download(name, CONFIG_FILE))
    config = read_config(file, name)
    if "architecture" in config and config.get("model_type") in (None, "timm_wrapper"):
        model = timm_models.load(f"timm:{place}:{name}", settings)
    else:
        model = _load_transformers(name, settings)
    source = str(folder.resolve()) if folder.is_dir() else f"hf:{name}"
    return replace(model, task=task_of(config), source=source)


def _load_transformers(name: str, settings: Settings) -> Model:
    problem = f"Cannot load {name} as an image classifier"
    fix = (
        "It needs weights, config.json and preprocessor_config.json, on huggingface.co or in a "
        "folder."
    )
    with quiet_transformers("A transformers model") as transformers, as_input_error(problem, fix):
        network, loading = transformers.AutoModelForImageClassification.from_pretrained(
            name, output_loading_info=True, trust_remote_code=False
        )
    config = network.config
    grey = getattr(getattr(config, "vision_config", config), "num_channels", 3) == 1
    names = class_names({"id2label": config.id2label})
    model = Model(network, classes=names, channels="grey" if grey else None)
    if "weights" in settings:
        model = load_into(model, read_weights(settings["weights"])[0], name)
    elif untrained := loading["missing_keys"]:
        raise InputError(
            f"{name} has no trained classifier layer: transformers reports {min(untrained)} as "
            "newly initialised. Choose weights that were trained to classify."
        )
    return with_processor(model, name, settings)
