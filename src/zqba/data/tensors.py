"""From a training loop's tensors to pictures, and back."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from zqba.budget.ssim import WINDOW
from zqba.core.errors import InputError
from zqba.core.images import Label, Picture, stack
from zqba.core.label_sets import LabelSet
from zqba.core.library_errors import as_input_error
from zqba.core.samples import FULL_RANGE, Samples, rounded_levels
from zqba.core.tensors import as_rasters
from zqba.data.sources.arrays import to_raster


def pictures_from(
    x: Tensor, y: Tensor | None, labels: Mapping[int, Label], ids: Iterable[str]
) -> list[Picture]:
    """Reads one image or a batch. Values between the 8-bit levels make it a 16-bit picture."""
    is_shaped = x.ndim in (3, 4) and x.shape[-3] in (1, 3) and min(x.shape[-2:]) >= WINDOW
    if not (is_shaped and x.is_floating_point()):
        raise InputError(
            f"Give floats in 0..1, shaped (N, 3, H, W) with sides of {WINDOW} or more, not "
            f"{x.dtype} shaped {tuple(x.shape)}."
        )
    batch = x.detach().reshape(-1, *x.shape[-3:]).float().cpu().expand(-1, 3, -1, -1)
    named = _labels_of(y, len(batch), labels)
    pictures = []
    for values, label, image_id in zip(as_rasters(batch), named, ids, strict=False):
        raster, samples = to_raster(values), None
        if np.abs(values * 255 - raster).max() > 0.01:
            deep = np.rint(values.clip(0, 1) * FULL_RANGE).astype(np.uint16)
            samples = Samples(deep, None, rounded_levels(FULL_RANGE))
        pictures.append(Picture(image_id, label, raster, samples=samples))
    return pictures


def with_change(x: Tensor, clean: Sequence[Picture], attacked: Sequence[Picture]) -> Tensor:
    """Adds to `x` what was added to its pictures, so that it keeps any finer detail."""
    if not clean:
        return x.detach().clone()
    before, after = (stack(picture.raster for picture in each) for each in (clean, attacked))
    change = (after.float() - before)[:, : x.shape[-3]].reshape(x.shape).to(x.device) / 255
    return (x.detach() + change).clamp_(0, 1).to(x.dtype)


def _labels_of(y: Tensor | None, count: int, labels: Mapping[int, Label]) -> list[Label | None]:
    if y is None or not labels or not count:
        return [None] * count
    form = f"Give a class number, or a 0 or 1 for every label, for each of {count} images."
    with as_input_error("Cannot read these labels", form):
        rows = torch.as_tensor(y).reshape(count, -1)
    are_marks = rows.shape[1] > max(labels) and bool(((rows == 0) | (rows == 1)).all())
    if (rows % 1 != 0).any() or not (rows.shape[1] == 1 or are_marks):
        raise InputError(form)

    def known(number: int) -> Label:
        if number not in labels:
            raise InputError(
                f"No image that this Attacker was made from is in class {number}. Give it images "
                "of every class, numbered as these are."
            )
        return labels[number]

    def label_of(row: list[int]) -> Label:
        if len(row) == 1:
            return known(row[0])
        members = tuple(known(number) for number, mark in enumerate(row) if mark)
        return members[0] if len(members) == 1 else LabelSet(members=members)

    return list(map(label_of, rows.long().tolist()))
