"""The preprocessing that a transformers image processor does."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from torch import Tensor

from zqba.core.errors import InputError, describe
from zqba.core.extras import import_extra
from zqba.core.images import Size, size_of, stack
from zqba.core.tensors import Raster
from zqba.models.model import Model
from zqba.models.preprocessing import Preprocessing
from zqba.models.sources.hf_config import CONFIG_FILE, read_json
from zqba.models.sources.settings import Settings

PROCESSOR_FILE = "preprocessor_config.json"
CLASS_KEYS = {"image_processor_type", "feature_extractor_type", "model_type"}
# transformers resamples with torchvision, and zqba with Pillow. They differ by rounding.
TOLERATED_LEVELS = 0.5
PROBE_SIZE = 333, 500
FIX = "State its preprocessing instead, with size=, mean=, std= and any crop=."


def with_processor(model: Model, name: str, stated: Settings) -> Model:
    """The model with the preprocessing of the processor in a folder or on huggingface.co."""
    try:
        if Path(name, PROCESSOR_FILE).is_file() and not _names_its_class(Path(name)):
            return _as_written(model, Path(name, PROCESSOR_FILE))
        return _as_measured(model, name)
    except InputError:
        if "size" in stated and stated.keys() & {"mean", "std", "range"}:
            return model  # The settings say all that the processor would have.
        raise


@contextmanager
def quiet_transformers(feature: str) -> Iterator[Any]:
    """Yields the library, with its logs and progress bars off meanwhile."""
    transformers = import_extra("transformers", "hf", feature)
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _names_its_class(folder: Path) -> bool:
    files = filter(Path.is_file, (folder / PROCESSOR_FILE, folder / CONFIG_FILE))
    return any(read_json(file).keys() & CLASS_KEYS for file in files)


def _as_written(model: Model, file: Path) -> Model:
    """A file that names no processor has no rules but the plain meaning of its keys."""
    config = read_json(file)
    try:
        crop = _size(config.get("crop_size")) if config.get("do_center_crop", True) else None
        resize = _size(config.get("size")) if config.get("do_resize", True) else None
        if isinstance(resize, int) and config.get("crop_pct"):
            resize, crop = int(resize / config["crop_pct"]), resize
        elif isinstance(config.get("size"), int) and isinstance(resize, int) and crop is None:
            resize = resize, resize
        scale = 255 * (config.get("rescale_factor", 1 / 255) if config.get("do_rescale", 1) else 1)
        normalises = config.get("do_normalize", "image_mean" in config)
        mean = np.broadcast_to(config["image_mean"] if normalises else 0, 3) / scale
        std = np.broadcast_to(config["image_std"] if normalises else 1, 3) / scale
        ours = Preprocessing(resize, crop, _filter(config), mean, std, crop_rounds_down=True)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"Cannot use {file} ({describe(error)}). {FIX}") from error
    flips = config.get("do_flip_channel_order")
    return replace(model, preprocessing=ours, channels="bgr" if flips else model.channels)


def _as_measured(model: Model, name: str) -> Model:
    """Processors have many private rules, so ours must be seen to give what theirs gives."""
    grey = model.channels == "grey"
    with quiet_transformers(f"The {PROCESSOR_FILE} of {name}") as transformers:
        try:
            load = transformers.AutoImageProcessor.from_pretrained
            probe = _Probe(load(name, trust_remote_code=False), grey=grey)
            ours = min(probe.readings(), key=probe.error)
        except Exception as error:  # From transformers, the hub's client or the network.
            raise InputError(
                f"Cannot use the {PROCESSOR_FILE} of {name} ({describe(error)}). {FIX}"
            ) from error
    if not probe.error(ours) < TOLERATED_LEVELS:
        raise InputError(
            f"The processor of {name} prepares images in a way that zqba does not reproduce. {FIX}"
        )
    return replace(model, preprocessing=ours, channels="bgr" if probe.flips else model.channels)


class _Probe:
    """What a processor makes of flat colours, and of a wide and a tall picture."""

    def __init__(self, processor: Any, *, grey: bool) -> None:
        self._processor, self._grey = processor, grey
        black, white, red = map(self._colour, (0, 255, (255, 0, 0)))
        self.flips = not grey and bool(red[0] == black[0])
        # Rounding takes away the noise of float32, and leaves the numbers that were configured.
        self._mean, self._std = (
            [float(f"{value:.6g}") + 0.0 for value in values]
            for values in (-black / (white - black), 1 / (white - black))
        )
        rows, columns = np.mgrid[: PROBE_SIZE[0], : PROBE_SIZE[1]]
        phases = [rows / 9, columns / 7, (rows + columns) / 11]
        wide = (128 + 100 * np.sin(np.dstack(phases[-1:] * 3 if grey else phases))).astype(np.uint8)
        self._examples = [(r, self._processed(r)) for r in (wide, wide.transpose(1, 0, 2))]

    def readings(self) -> Iterator[Preprocessing]:
        """The ways in which the families of processors read the same settings."""
        config = self._processor.to_dict()
        config |= config.get("data_config") or {}  # That of a timm model.
        wide, tall = (size_of(processed) for _, processed in self._examples)
        size = _size(config.get("size")) or min(wide)
        side, whole = (size, (size, size)) if isinstance(size, int) else (size[0], size)
        enlarged = int(side / (config.get("crop_pct") or 1))
        for resize in (enlarged, whole, side, side * 256 // 224, None):
            for rounds_down in (True, False):
                crop = wide if wide == tall else None
                yield Preprocessing(
                    resize, crop, _filter(config), self._mean, self._std, rounds_down
                )

    def error(self, ours: Preprocessing) -> float:
        """The mean difference from the processor in 8-bit levels, on the worse picture."""
        errors = []
        for raster, theirs in self._examples:
            framed = stack([ours.frame(raster)]) / 255
            if framed.shape != theirs.shape:
                return np.inf
            inputs = ours.normalise(framed.flip(1) if self.flips else framed)
            errors.append((inputs - theirs).abs().mean().item())
        return max(errors) * max(ours.std) * 255

    def _colour(self, colour: Any) -> np.ndarray:
        processed = self._processed(np.full((*PROBE_SIZE, 3), colour, np.uint8))
        height, width = size_of(processed)
        return processed[0, :, height // 2, width // 2].double().numpy()

    def _processed(self, raster: Raster) -> Tensor:
        """What the processor gives, with three channels even if it gives one."""
        image = PIL.Image.fromarray(raster[..., 0] if self._grey else raster)
        try:
            pixels: Tensor = self._processor(image, return_tensors="pt")["pixel_values"]
        except (ValueError, RuntimeError):  # It has a mean for each of three channels.
            pixels = self._processor(image.convert("RGB"), return_tensors="pt")["pixel_values"]
        return pixels.expand(1, 3, -1, -1)


def _size(size: Any) -> int | Size | None:
    if not isinstance(size, Mapping):
        return size if size is None or isinstance(size, int) else (size[0], size[1])
    return size.get("shortest_edge") or (size["height"], size["width"])


def _filter(config: Mapping[str, Any]) -> str:
    resample = config.get("resample", config.get("interpolation"))
    if isinstance(resample, str):
        return resample
    return PIL.Image.Resampling(2 if resample is None else resample).name
