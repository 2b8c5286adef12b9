"""`zqba.perturb`"""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from zqba.app.api.arming import (
    BankLike,
    arm,
    bank_attack,
    defences_named,
    one_or_more,
    open_bank,
    with_surrogates,
)
from zqba.app.api.jobs import open_journal, recorded, with_plain_numbers
from zqba.app.cluster import cluster_at, stream_on
from zqba.attacks.config import AttackConfig
from zqba.budget import Budget
from zqba.core import defaults
from zqba.core.batching import on_all_cores
from zqba.core.errors import InputError, require_positive
from zqba.core.images import Picture
from zqba.core.resuming import NO_JOURNAL, Arrays
from zqba.core.storage.folders import IMAGE_FOLDER
from zqba.core.storage.locking import output_path
from zqba.data import LabelsLike, open_images
from zqba.data.streaming import FEW_PASSES, NO_MODEL
from zqba.evaluation.crafting import Crafter, measures_of
from zqba.evaluation.duration import announce_duration
from zqba.evaluation.image_folder import as_png, require_apart, write_images
from zqba.evaluation.perturbed import Perturbed, perturbed_images
from zqba.evaluation.rounds import Round
from zqba.models.identity import Identity
from zqba.models.runtime import Runtime, torch_settings
from zqba.models.sources import ModelLike
from zqba.training.surrogates import Ensemble


@with_plain_numbers
@torch_settings()
def perturb(
    images: Any,
    *,
    attack: str | None = None,
    bank: BankLike | None = None,
    surrogate: ModelLike | Sequence[ModelLike] | None = None,
    output: str | os.PathLike[str] | None = None,
    data: str | os.PathLike[str] | None = None,
    labels: LabelsLike | None = None,
    bits: int | None = None,
    use_labels: bool = True,
    defence: str | Sequence[str] | None = None,
    min_ssim: float = defaults.MIN_SSIM,
    max_linf: int = defaults.MAX_LINF,
    steps: int | None = None,
    weight: float = defaults.WEIGHT,
    select: defaults.Selection = "random",
    seed: int = 0,
    limit: int | None = None,
    batch_size: int | None = None,
    device: str | None = None,
    precision: defaults.Precision = "auto",
    ray: str | None = None,
    progress: bool = True,
) -> Perturbed:
    """Attacks images without any target. Other arguments are those of `evaluate`.

    Args:
        images: A path, a name such as "cifar10:test", an array, a tensor, a list of images or
            an indexable dataset.
        attack: By default what the bank was made for, with "refined" for "learned" if there is
            a surrogate. "refined" without one uses "auto", and gives the images of `evaluate`.
        defence: For "refined", one such as "jpeg:75" or a list, to take its gradients through.
        output: The folder for PNGs and a manifest. Without it, the images stay in memory.
    """
    arguments = recorded(locals())
    runtime, defences = Runtime(device, batch_size, precision), defences_named(defence)
    require_positive("--steps", steps)
    budget, surrogates = Budget(min_ssim, max_linf), one_or_more(surrogate)
    settings = AttackConfig(budget, seed, weight=weight, select=select, defences=defences)
    cluster = cluster_at(ray, device or (None if surrogates or attack == "refined" else "cpu"))
    made_for = bank_attack(open_bank(bank))
    name = attack or ("refined" if surrogates and made_for == "learned" else made_for)
    listed = open_images(images, labels, use_labels=use_labels, data=data, bits=bits)
    opened = open_images(listed, limit=limit)
    ensemble = Ensemble(surrogates, listed, runtime, seed, progress=progress)
    if folder := None if output is None else output_path(output):
        require_apart(listed, folder)

    def prepare() -> _Perturber:
        armed = arm([name], replace(settings, bank=open_bank(bank)), opened, runtime)
        (crafter,) = with_surrogates(armed, ensemble, steps)
        if defences and not crafter.attack.needs_surrogate:
            raise InputError(
                f"{name} does not adapt to a defence. Use --attack refined, or learn a bank with "
                "`zqba bank --maps learned --defence`."
            )
        return _Perturber(crafter, encodes=output is not None)

    with IMAGE_FOLDER.claim(folder) if folder else nullcontext() as workspace:
        perturber, journal = prepare(), NO_JOURNAL
        crafter = perturber.crafter
        if progress and not cluster:
            announce_duration([Round(crafter, targets=())], opened)
        if workspace:
            records = {"attacks": crafter.record(), "fitted_to": ensemble.digest}
            journal = open_journal(workspace, arguments, opened, **records)
        sizes = FEW_PASSES if crafter.attack.needs_surrogate else NO_MODEL
        options = {"progress": progress, "journal": journal, "sizes": sizes}
        stream = stream_on(cluster, prepare, opened, "Perturbing", **options)
        if folder:
            done = write_images(stream, perturber, folder, crafter.record())
        else:
            done = []
            for chunk in stream.map(perturber):
                done += perturbed_images(chunk.entries, *chunk.outcome())
    return Perturbed(name, done, stream.skipped)


@dataclass(frozen=True)
class _Perturber:
    """The work on a chunk: the measures, and each attacked image as a raster or a PNG."""

    crafter: Crafter
    encodes: bool

    @property
    def identities(self) -> list[Identity]:
        return self.crafter.identities

    def __call__(self, pictures: Sequence[Picture]) -> tuple[Arrays, Sequence[Any]]:
        crafted = self.crafter.craft(pictures)
        rasters = [image.raster for image in crafted]
        if not self.encodes:
            return measures_of(crafted), rasters
        attacked = [replace(p, raster=raster) for p, raster in zip(pictures, rasters, strict=True)]
        return measures_of(crafted), on_all_cores(as_png, attacked)
