"""The authors' ColorVideoVDP package, loaded on first use without its effects on the process."""

import copy
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Any

import torch

from zqba.budget.visibility.separable import SeparableFilters
from zqba.core.tensors import Pixels

# The package puts its folder on `sys.path`, and imports these files of its own by bare names.
BARE_NAMES = "interp", "third_party", "video_source", "video_source_yuv"
VARIABLES_SET = "HF_HUB_TOKEN", "KMP_DUPLICATE_LIB_OK"  # By it and by what it imports.

_loading = Lock()


def score(clean: Pixels, attacked: Pixels) -> float:
    """Returns the JOD of one image, pixel for pixel."""
    metric = new_metric()
    from pycvvdp.video_source import video_source_array

    pair = video_source_array(
        attacked.contiguous(), clean.contiguous(), 0, "BCHW", metric.display_photometry
    )
    # Its checks of the input cannot fail on 8-bit pixels, and they write to the root logger.
    pair.check_if_valid = lambda *_: None
    with torch.no_grad(), torch.autocast("cpu", enabled=False), SeparableFilters():
        return float(metric.predict_video_source(pair)[0])


def new_metric() -> Any:
    """Returns a `pycvvdp.cvvdp` for one thread, since it keeps state about the latest image."""
    with _loading:
        return copy.copy(_metric())


@cache
def _metric() -> Any:
    spec = find_spec("pycvvdp")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("Measuring visibility needs `pip install cvvdp`.", name="pycvvdp")
    folder = Path(spec.origin).parent
    with _own_imports(folder), _logging_untouched(), warnings.catch_warnings(action="ignore"):
        import pycvvdp

        metric = pycvvdp.cvvdp(
            display_name="standard_fhd",
            quiet=True,
            device=torch.device("cpu"),
            config_paths=[str(folder / "vvdp_data")],  # Or else CVVDP_PATH could recalibrate it.
        )
    # torchvision's blur draws its sigma from torch's generator, even where there is only one.
    metric.pu_blur.get_params = lambda least, _most: least
    return metric


@contextmanager
def _own_imports(folder: Path) -> Iterator[None]:
    """Keeps the package's bare modules apart from any of the user's that have the same names."""

    def take_out() -> dict[str, Any]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] in BARE_NAMES]
        return {name: sys.modules.pop(name) for name in names}

    users, path = take_out(), sys.path.copy()
    variables = {name: os.environ[name] for name in VARIABLES_SET if name in os.environ}
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        take_out()
        sys.modules.update(users)
        sys.path[:] = path
        for name in VARIABLES_SET:
            os.environ.pop(name, None)
        os.environ.update(variables)


@contextmanager
def _logging_untouched() -> Iterator[None]:
    """The package logs to the root logger, and Python then gives that a handler if it has none.

    It also imports torch's tools for building extensions, which warn where there is no CUDA.
    """
    placeholder, builder = logging.NullHandler(), logging.getLogger("torch.utils.cpp_extension")
    was_disabled, builder.disabled = builder.disabled, True
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)
        builder.disabled = was_disabled
