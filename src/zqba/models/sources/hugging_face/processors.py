"""Finding the `Preprocessing` that does what a transformers image processor does."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from torch import Tensor

from zqba.core.errors import InputError, describe
from zqba.core.extras import import_extra
from zqba.core.images import Size, size_of, stack
from zqba.core.library_errors import is_out_of_memory
from zqba.core.tensors import Raster
from zqba.models.model import Model
from zqba.models.preprocessing import Preprocessing
from zqba.models.sources.files import CONFIG_FILE
from zqba.models.sources.metadata import read_json
from zqba.models.sources.settings import Settings

PROCESSOR_FILE = "preprocessor_config.json"
CLASS_KEYS = {"image_processor_type", "feature_extractor_type", "model_type"}
# transformers resamples with torchvision, and zqba with Pillow. They differ by rounding.
TOLERATED_LEVELS = 0.5
PROBE_SIZE = 333, 500


def with_processor(model: Model, name: str, stated: Settings) -> Model:
    """Gives a model the preprocessing of the processor in a folder or on huggingface.co."""
    file = Path(name, PROCESSOR_FILE)
    try:
        configs = map(read_json, filter(Path.is_file, (file, Path(name, CONFIG_FILE))))
        if file.is_file() and not any(config.keys() & CLASS_KEYS for config in configs):
            steps, is_bgr = _as_written(read_json(file))
        else:
            steps, is_bgr = _as_measured(name, grey=model.channels == "grey")
    except Exception as error:  # From the file, transformers, the hub's client or the network.
        if is_out_of_memory(error):
            raise
        if "size" in stated and stated.keys() & {"mean", "std", "range"}:
            return model  # The settings say all that the processor would have.
        raise InputError(
            f"Cannot use the {PROCESSOR_FILE} of {name} ({describe(error)}). State its "
            "preprocessing instead, with size=, mean=, std= and any crop=."
        ) from error
    return replace(model, preprocessing=steps, channels="bgr" if is_bgr else model.channels)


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


def _as_written(config: Mapping[str, Any]) -> tuple[Preprocessing, bool]:
    """Takes the keys of a file that names no processor class in their plain meaning."""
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
    steps = Preprocessing(resize, crop, _filter(config), mean, std, crop_rounds_down=True)
    return steps, bool(config.get("do_flip_channel_order"))


def _as_measured(name: str, *, grey: bool) -> tuple[Preprocessing, bool]:
    """Runs the processor and picks the steps that match it, since each class has private rules."""
    with quiet_transformers("Reading it") as transformers:
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        probe = _Probe(processor, grey=grey)
        steps = min(probe.candidates(), key=probe.error)
    if not probe.error(steps) < TOLERATED_LEVELS:
        raise ValueError("its processor prepares images in a way that zqba does not reproduce")
    return steps, probe.is_bgr


class _Probe:
    """Records what a processor makes of flat colours, and of a wide and a tall picture."""

    def __init__(self, processor: Any, *, grey: bool) -> None:
        self._processor, self._grey = processor, grey
        black, white, red = map(self._colour, (0, 255, (255, 0, 0)))
        self.is_bgr = not grey and bool(red[0] == black[0])
        # Rounding takes away the noise of float32, and leaves the numbers that were configured.
        self._mean, self._std = (
            [float(f"{value:.6g}") + 0.0 for value in values]
            for values in (-black / (white - black), 1 / (white - black))
        )
        rows, columns = np.mgrid[: PROBE_SIZE[0], : PROBE_SIZE[1]]
        phases = [rows / 9, columns / 7, (rows + columns) / 11]
        wide = (128 + 100 * np.sin(np.dstack(phases[-1:] * 3 if grey else phases))).astype(np.uint8)
        self._examples = [(r, self._processed(r)) for r in (wide, wide.transpose(1, 0, 2))]

    def candidates(self) -> Iterator[Preprocessing]:
        """Yields the ways in which the families of processors read the same settings."""
        config = self._processor.to_dict()
        config |= config.get("data_config") or {}  # That of a timm model.
        wide, tall = (size_of(processed) for _, processed in self._examples)
        size, crop = _size(config.get("size")) or min(wide), wide if wide == tall else None
        side, whole = (size, (size, size)) if isinstance(size, int) else (size[0], size)
        resizes = int(side / (config.get("crop_pct") or 1)), whole, side, side * 256 // 224, None
        for resize, rounds_down in product(resizes, (True, False)):
            yield Preprocessing(resize, crop, _filter(config), self._mean, self._std, rounds_down)

    def error(self, steps: Preprocessing) -> float:
        """Returns the mean difference from the processor in 8-bit levels, on the worse picture."""
        errors = []
        for raster, theirs in self._examples:
            framed = stack([steps.frame(raster)]) / 255
            if framed.shape != theirs.shape:
                return np.inf
            inputs = steps.normalise(framed.flip(1) if self.is_bgr else framed)
            errors.append((inputs - theirs).abs().mean().item())
        return max(errors) * max(steps.std) * 255

    def _colour(self, colour: Any) -> np.ndarray:
        processed = self._processed(np.full((*PROBE_SIZE, 3), colour, np.uint8))
        height, width = size_of(processed)
        return processed[0, :, height // 2, width // 2].double().numpy()

    def _processed(self, raster: Raster) -> Tensor:
        """Runs the processor, and returns three channels even if it gives one."""
        image = PIL.Image.fromarray(raster[..., 0] if self._grey else raster)
        try:
            pixels: Tensor = self._processor(image, return_tensors="pt")["pixel_values"]
        except ValueError, RuntimeError:  # It has a mean for each of three channels.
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
    return "bilinear" if resample is None else PIL.Image.Resampling(resample).name
