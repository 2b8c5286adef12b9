"""How alike each of some images is to each of many others. Higher is more alike."""

from collections.abc import Callable

import torch
from torch import Tensor

from zqba.budget.ssim import MID_GREY
from zqba.budget.ssim.pairwise import estimated_ssim
from zqba.core.images import resize_raster
from zqba.core.tensors import IMAGE_AXES, Pixels, Raster

Similarity = Callable[[Pixels, Pixels], Tensor]  # From N and M thumbnails to (N, M).

THUMBNAIL = 32, 32


def thumbnail(raster: Raster) -> Raster:
    return resize_raster(raster, THUMBNAIL)


def negative_rmse(images: Pixels, others: Pixels) -> Tensor:
    squares = _squares(images)[:, None] + _squares(others) - 2 * _products(images, others)
    return -(squares / images[0].numel()).sqrt()


def pearson(images: Pixels, others: Pixels) -> Tensor:
    """Returns the correlations of the pixel values, which are 0 for a flat image."""
    count = images[0].numel()
    sums = [_centred(pixels).sum(IMAGE_AXES, dtype=torch.float64) for pixels in (images, others)]
    covariance = count * _products(images, others) - torch.outer(*sums)
    variances = count * _squares(images) - sums[0] ** 2, count * _squares(others) - sums[1] ** 2
    return (covariance / torch.outer(*variances).sqrt()).nan_to_num_(0)


def _centred(pixels: Tensor) -> Tensor:
    return pixels.float().sub_(MID_GREY)


def _squares(pixels: Pixels) -> Tensor:
    return _centred(pixels).square_().sum((2, 3)).sum(1, dtype=torch.float64)


def _products(images: Pixels, others: Pixels) -> Tensor:
    """Returns all dot products exactly: a centred plane's sum is a whole number in float32."""
    ours, theirs = (_centred(pixels).flatten(2).transpose(0, 1) for pixels in (images, others))
    return (ours @ theirs.mT).sum(0, dtype=torch.float64)


SIMILARITIES: dict[str, Similarity] = {
    "rmse": negative_rmse,
    "ssim": estimated_ssim,
    "pearson": pearson,
}
