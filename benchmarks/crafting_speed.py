"""SSIM and the attacks, through Python and in memory, beside other libraries."""

import numpy as np
import pytorch_msssim
import torch
from art.attacks.evasion import SquareAttack
from art.estimators.classification import PyTorchClassifier
from materials import as_inputs, normalising
from skimage.metrics import structural_similarity
from timing import Job, images_per_second, print_ratio
from torch import Tensor, nn
from torchmetrics.functional.image import structural_similarity_index_measure

import zqba
from zqba.budget.ssim import ssim
from zqba.core.images import stack
from zqba.models.sources import load_model

QUERIES = 1000


def scikit_image(clean: np.ndarray, changed: np.ndarray) -> Job:
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 255}
    pairs = list(zip(clean, changed, strict=True))[: 2**18 // clean[0, ..., 0].size]
    return Job(
        lambda: [structural_similarity(*pair, channel_axis=2, **options) for pair in pairs],
        len(pairs),
    )


def ssim_and_learned(rasters: np.ndarray) -> None:
    side, count = rasters.shape[1], len(rasters)
    attacked = np.stack([image.pixels for image in zqba.perturb(rasters, progress=False).images])
    pixels, inputs = (stack(rasters), stack(attacked)), (as_inputs(rasters), as_inputs(attacked))

    def batched(function: object, batch: int) -> Job:
        pairs = list(zip(*(images[: count // 4].split(batch) for images in inputs), strict=True))
        return Job(lambda: [function(*pair, data_range=1.0) for pair in pairs], count // 4)

    peers = {"scikit-image": scikit_image(rasters, attacked)}
    for name, function in {
        "torchmetrics": structural_similarity_index_measure,
        "pytorch-msssim": pytorch_msssim.ssim,
    }.items():
        for batch in (2**16 // side**2, 2**19 // side**2):
            peers[f"{name}, batches of {batch}"] = batched(function, batch)
    ours = {
        "ssim": Job(lambda: ssim(*pixels), count),
        "learned": Job(lambda: zqba.perturb(rasters, attack="learned", progress=False), count),
    }
    rates = images_per_second(ours | peers)
    fastest = max(peers, key=rates.get)
    print_ratio(f"SSIM, {side} px", rates["ssim"], fastest, rates[fastest])
    one_ssim = "one scikit-image SSIM", rates["scikit-image"]
    print_ratio(f"`learned`, {side} px", rates["learned"], *one_ssim)


def square(name: str, source: object, rasters: np.ndarray) -> None:
    """Both stop on an image once it flips. So that each spends all its queries, none can."""
    model = load_model(source)
    network = nn.Sequential(normalising(model), Stubborn())
    inputs = as_inputs(rasters).numpy()
    classes = network(torch.from_numpy(inputs[:1])).shape[1]
    classifier = PyTorchClassifier(
        network, nn.CrossEntropyLoss(), inputs.shape[1:], classes, clip_values=(0, 1)
    )
    attack = SquareAttack(classifier, max_iter=QUERIES, eps=16 / 255, verbose=False)
    options = {"controls": False, "checks": False, "device": "cpu", "progress": False}

    def ours() -> None:
        run = zqba.evaluate(rasters, network, attack="square", queries=QUERIES, **options)
        assert run.results[0].queries == QUERIES * len(rasters)

    jobs = {
        "ours": Job(ours, len(rasters)),
        "theirs": Job(lambda: attack.generate(inputs), len(rasters)),
    }
    rates = images_per_second(jobs, rounds=1, warm_up=False)
    print_ratio(f"Square, {name}", rates["ours"], "ART's", rates["theirs"])


class Stubborn(nn.Module):
    def forward(self, logits: Tensor) -> Tensor:
        return logits + 1000 * (torch.arange(logits.shape[1]) == 0)
