"""Figures 3 and 4, and the plot of Square's queries."""

from itertools import product

import numpy as np
from matplotlib.figure import Figure

from zqba.app.api.perturb import perturb
from zqba.app.paper import experiments
from zqba.app.paper.reproduction import Reproduction
from zqba.app.paper.trials import PAPER_ATTACKS, REFERENCE_NETWORK, BankSpec
from zqba.attacks.selection import random_other_map
from zqba.core import defaults
from zqba.data import readable_pictures
from zqba.data.sources.named import DATASETS
from zqba.models.networks import PAPER_NETWORKS

EXAMPLES = {"cifar10": 3, "tiny-imagenet": 3}


def weights(reproduction: Reproduction) -> Figure:
    figure = Figure(figsize=(9, 6.5), layout="constrained")
    columns = figure.subplots(2, 2, sharex=True, sharey="row").T
    for attack, (accuracy, ssim) in zip(PAPER_ATTACKS, columns, strict=True):
        lines = product(enumerate(experiments.SWEPT_NETWORKS), (False, True))
        for (colour, network), noise in lines:
            points = experiments.weight_sweep(reproduction, network, attack, noise=noise)
            if noise and not points:
                continue
            remark = ", noise maps" if noise else ", white-box" if points else ": not run"
            x, accuracies, ssims = np.reshape(points, (-1, 3)).T
            style = f"C{colour}{':' if noise else 'o-'}"
            accuracy.plot(x, accuracies, style, label=PAPER_NETWORKS[network].summary + remark)
            ssim.plot(x, 100 * ssims, style)
        ssim.axhline(100 * defaults.MIN_SSIM, color="grey", linewidth=0.8)
        accuracy.set_title(f"{attack}, budget off")
        ssim.set_xlabel("Weight")
    columns[0, 0].set_ylabel("Accuracy (%)")
    columns[0, 1].set_ylabel("SSIM (%)")
    columns[0, 0].legend(fontsize=8)
    return figure


def examples(reproduction: Reproduction) -> Figure:
    figure, seed = Figure(figsize=(8, 10.5), layout="constrained"), reproduction.seed
    rows = iter(figure.subplots(sum(EXAMPLES.values()), 3 + len(PAPER_ATTACKS)))
    for dataset, count in EXAMPLES.items():
        bank = reproduction.bank(BankSpec(dataset, REFERENCE_NETWORK, "guided"))
        originals = readable_pictures(reproduction.bank_images(dataset))
        sources = {picture.digest: picture.raster for picture in originals}
        images = reproduction.test_images(dataset, count)
        attacked = [
            perturb(images, attack=attack, bank=bank, seed=seed, progress=False).images
            for attack in PAPER_ATTACKS
        ]
        for picture, *versions in zip(readable_pictures(images), *attacked, strict=True):
            index = random_other_map(bank, picture, seed)
            values = bank.maps[index].permute(1, 2, 0).numpy()
            panels = {
                "Original image": sources[bank.source_digests[index]],
                "Its map": np.clip(0.5 + 0.1 * (values - values.mean()) / values.std(), 0, 1),
                "Target image": picture.raster,
            }
            for attack, version in zip(PAPER_ATTACKS, versions, strict=True):
                panels[f"{attack}\nSSIM {version.ssim:.3f}"] = version.pixels
            for axes, (title, raster) in zip(next(rows), panels.items(), strict=True):
                axes.imshow(raster, interpolation="nearest")
                axes.set_title(title, fontsize=9)
                axes.set_axis_off()
    return figure


def queries_needed(reproduction: Reproduction) -> Figure:
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    for axes, dataset in zip(figure.subplots(1, len(DATASETS)), DATASETS.values(), strict=True):
        accuracies = experiments.square_accuracies(reproduction, dataset.name)
        axes.plot(accuracies, "k", label="square")
        axes.set_xscale("symlog", linthresh=1, linscale=0.4)
        for colour, attack in enumerate(experiments.RIVALS):
            accuracy = experiments.rival_accuracy(reproduction, dataset.name, attack)
            axes.axhline(accuracy, color=f"C{colour}", linestyle="--", label=attack)
            if (needed := experiments.queries_to_match(accuracies, accuracy)) is not None:
                axes.plot(needed, accuracy, f"C{colour}o")
        axes.set(
            title=dataset.title, xlabel="Queries an image", xlim=(0, None), ylabel="Accuracy (%)"
        )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    return figure


FIGURES = {"figure-3": weights, "figure-4": examples, "figure-queries": queries_needed}
