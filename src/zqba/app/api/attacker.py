"""`zqba.Attacker`"""

import os
import pickle
import warnings
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from zqba.app.api.perturb import one_adversary
from zqba.app.options import PerturbOptions
from zqba.app.scope import resolve
from zqba.app.signatures import options_from
from zqba.attacks.banks.bank import Bank
from zqba.core import seeds
from zqba.core.errors import InputError, SetupWarning
from zqba.core.images import LARGEST_THUMBNAIL
from zqba.data.tensors import pictures_from, with_change
from zqba.models.runtime import torch_settings
from zqba.training.examples import labels_by_number

FOR_WHOLE_SETS = "output", "ray", "from_class", "limit"
NUMBERED_FOLDERS = (
    "This Attacker takes the data's own class numbers, and `ImageFolder` would put folder 10 "
    "before 2. If your labels come from such a dataset, make the Attacker from that instead."
)
THUMBNAIL_SHIFT = 2  # In pixels. Such a pattern was learned for its place in the image.
PATTERN_NOISE = 0.1


class Attacker:
    """Attacks batches of tensors, in a training loop or in the workers of a `DataLoader`.

    It leaves the caller's random state, gradient mode and threads as they were.

    Args:
        images: The training images, in any form that `perturb` takes. The surrogates are fitted
            to them once, here.
        **options: Those of `perturb`, apart from `output`, `ray`, `from_class` and `limit`. The
            default attack is "refined".

    Raises:
        InputError: If an option is wrong.

    Example:
        >>> import torch
        >>> attack = zqba.Attacker("photos", attack="learned")
        >>> x, y = torch.rand(2, 3, 40, 50), torch.tensor([0, 2])
        >>> float((attack(x, y) - x).abs().max()) <= 16.001 / 255
        True
    """

    def __init__(self, images: Any, **options: Any) -> None:
        if unusable := [name for name in FOR_WHOLE_SETS if options.get(name) is not None]:
            raise InputError(f"An Attacker changes every image that it gets. Drop {unusable[0]}=.")
        given = options_from(PerturbOptions, {"images": images, **options})
        given = replace(given, attack=given.attack or "refined")
        with torch_settings():
            scope, config, _ = resolve(given)
            ensemble = scope.ensemble(given)
            self._adversary = one_adversary(given, config, scope.for_setup, ensemble)
        self._ensemble = ensemble if self._adversary.attack.needs_surrogates else None
        self._labels, self._calls = labels_by_number(scope.whole_set.classes()), 0
        numbers = [label.index for label in self._labels.values() if label.name is None]
        if isinstance(images, str | os.PathLike) and sorted(numbers, key=str) != sorted(
            numbers, key=lambda n: n or 0
        ):
            warnings.warn(NUMBERED_FOLDERS, SetupWarning, stacklevel=2)

    def __call__(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        """Returns attacked copies of `x` within the budget, which are new on each call.

        Args:
            x: Floats in 0..1, shaped (N, 3, H, W) or (3, H, W). One channel will do for grey.
            y: Each image's class number or, for multi-label images, a 0 or 1 for each label.

        Returns:
            A tensor with the shape, type and device of `x`, outside its graph.
        """
        if not isinstance(x, Tensor):
            raise InputError(f"Give a tensor, not a {type(x).__name__}. Attack after `ToTensor`.")
        worker, self._calls = get_worker_info(), self._calls + 1
        # A loader's workers start each epoch as copies of this object, but with new seeds.
        call, config = f"{worker and worker.seed} {self._calls}", self._adversary.config
        with torch_settings(), torch.autocast(x.device.type, enabled=False):
            pictures = pictures_from(x, y, self._labels, (f"{call} {row}" for row in count()))
            bank = _varied(config.bank, seeds.generator(config.seed, "pattern", call))
            attacked = self._adversary.with_config(bank=bank).perturb(pictures).pictures
            return with_change(x, pictures, attacked)

    def __getstate__(self) -> bytes:
        """Leaves out the running surrogates, which cannot be pickled, but keeps their fit.

        It gives plain bytes, or torch would send a loader's workers a file descriptor for each
        tensor, and run out of them.
        """
        return pickle.dumps(vars(self) | {"_adversary": self._adversary.with_config(surrogates={})})

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))
        if self._ensemble is not None:
            with torch_settings():
                self._adversary = self._adversary.with_config(surrogates=self._ensemble.load())


def _varied(bank: Bank | None, random: np.random.Generator) -> Bank | None:
    """Shifts and disturbs learned patterns, so that a model cannot learn them by heart."""
    if bank is None or bank.scale is None:
        return bank
    reach = THUMBNAIL_SHIFT if bank.scale <= LARGEST_THUMBNAIL else bank.maps.shape[-1]
    shifts = random.integers(-reach, reach + 1, size=2).tolist()
    noise = PATTERN_NOISE * torch.from_numpy(
        random.standard_normal(bank.maps.shape[1:], np.float32)
    )

    def vary(maps: Tensor) -> Tensor:
        return maps.roll(shifts, (-2, -1)) + noise

    grey_map = None if bank.grey_map is None else vary(bank.grey_map)
    return replace(bank, maps=vary(bank.maps), grey_map=grey_map)
