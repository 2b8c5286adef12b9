"""How alike each of some images is to each of many others. Higher is more alike."""

from collections.abc import Callable

import torch
from torch import Tensor

from zqba.images import resize_pixels
from zqba.ssim import C1, C2, MID_GREY, WINDOW, interleave, window_mean, window_weights
from zqba.tensors import IMAGE_AXES, Pixels

Similarity = Callable[[Pixels, Pixels], Tensor]  # From N and M thumbnails to (N, M).

THUMBNAIL = 32, 32
OTHERS_PER_BLOCK = 512  # So that a block of pairs stays in the cache.


def thumbnails(pixels: Pixels) -> Pixels:
    return resize_pixels(pixels, THUMBNAIL)


def negative_rmse(images: Pixels, others: Pixels) -> Tensor:
    squares = _squares(images)[:, None] + _squares(others) - 2 * _products(images, others)
    return -(squares / images[0].numel()).sqrt()


def pearson(images: Pixels, others: Pixels) -> Tensor:
    """A flat image correlates with nothing."""
    count = images[0].numel()
    sums = [_centred(pixels).sum(IMAGE_AXES, dtype=torch.float64) for pixels in (images, others)]
    covariance = count * _products(images, others) - torch.outer(*sums)
    variances = count * _squares(images) - sums[0] ** 2, count * _squares(others) - sums[1] ** 2
    return (covariance / torch.outer(*variances).sqrt()).nan_to_num_(0)


def ssim(images: Pixels, others: Pixels) -> Tensor:
    """Over the windows that lie inside the images, as in scikit-image.

    In one window, each factor of SSIM is a sum of products of something of one image with
    something of the other. For all pairs, that is a matrix product.
    """
    total = torch.zeros(len(images), len(others), device=images.device)
    weights = window_weights().to(total).flatten()
    for channel in range(3):
        ours, theirs = _centred(images[:, channel]), _centred(others[:, channel])
        our_mean, our_terms = _window_terms(ours)
        their_mean, their_terms = _window_terms(theirs)
        our_terms = our_terms.flip(2)  # (a + b)(c + d) is ac + ad + bc + bd.
        for top in range(len(our_mean)):
            patches = ours[:, top : top + WINDOW].mT.unfold(1, WINDOW, 1).mT.flatten(2)
            weighted = 2 * weights * (patches - (our_mean[top].T[..., None] - MID_GREY))
            strip = theirs[:, top : top + WINDOW].permute(2, 1, 0).contiguous()
            for left in range(our_mean.shape[1]):
                our_patch, their_patch = weighted[:, left], strip[left:][:WINDOW].flatten(0, 1)
                for start in range(0, len(others), OTHERS_PER_BLOCK):
                    few = slice(start, start + OTHERS_PER_BLOCK)
                    covariance = torch.mm(our_patch, their_patch[:, few]).add_(C2)
                    means = torch.outer(2 * our_mean[top, left], their_mean[top, left, few])
                    below = our_terms[top, left].T @ their_terms[top, left, :, few]
                    total[:, few].addcdiv_(covariance.mul_(means.add_(C1)), below)
    return total / (3 * our_mean[..., 0].numel())


def _window_terms(planes: Tensor) -> tuple[Tensor, Tensor]:
    """By row and column of the window: the mean (N), and (4, N) terms of SSIM's divisor."""
    centred_mean, square = (window_mean(interleave(p[None]))[0] for p in (planes, planes**2))
    mean, variance = centred_mean + MID_GREY, (square - centred_mean.square()).clamp_(min=0)
    bright, busy = mean.square() + C1 / 2, variance + C2 / 2
    terms = torch.stack([bright * busy, bright, busy, torch.ones_like(mean)])
    return mean.permute(1, 2, 0).contiguous(), terms.permute(2, 3, 0, 1).contiguous()


def _centred(pixels: Tensor) -> Tensor:
    return pixels.float().sub_(MID_GREY)


def _squares(pixels: Pixels) -> Tensor:
    return _centred(pixels).square_().sum((2, 3)).sum(1, dtype=torch.float64)


def _products(images: Pixels, others: Pixels) -> Tensor:
    """Exact, whatever the batch: one centred plane's sum never outgrows float32's whole numbers."""
    ours, theirs = (_centred(pixels).flatten(2).transpose(0, 1) for pixels in (images, others))
    return (ours @ theirs.mT).sum(0, dtype=torch.float64)


SIMILARITIES: dict[str, Similarity] = {"rmse": negative_rmse, "ssim": ssim, "pearson": pearson}
