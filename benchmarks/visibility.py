"""Success rates beside visibility, with and without a floor on JOD. See docs/visibility.md."""

import io
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import PIL.Image
import torch
import typer
from image_sets import ImageSet, read
from library_attacks import InTurn, library_attack
from ssimulacra2 import compute_ssimulacra2
from strength import RESNET_18, Cache, Limit, Only, clothing_targets
from strength_table import percentages
from strength_targets import PRETRAINED, predictions
from timing import print_heading, print_row

from zqba.attacks import ATTACKS
from zqba.attacks.banks.storage import shipped_bank
from zqba.attacks.config import AttackConfig
from zqba.budget import Budget
from zqba.budget.min_jod import MinJod
from zqba.budget.visibility import jod
from zqba.budget.visibility.jpeg import as_jpeg
from zqba.core import defaults
from zqba.core.images import Batch, Picture, stack, unstack
from zqba.data import open_images, readable_pictures
from zqba.evaluation.adversary import Adversary
from zqba.models.outputs.classes import match_labels
from zqba.models.runtime import Runtime, torch_settings
from zqba.models.sources import ModelLike
from zqba.models.surrogates.objectives import OwnClasses
from zqba.models.surrogates.surrogate import Surrogate
from zqba.models.target import Target
from zqba.training.surrogates import Ensemble

PAPER, INVISIBLE = Budget(), Budget().with_limit(MinJod(defaults.INVISIBLE_JOD))
LIBRARY_LEVELS = 3  # About what the floor leaves of a change that is not shaped.
BSR_PASSES = 200  # Ten steps on twenty copies.
JUDGED_IMAGES, TIMED_IMAGES = 48, 12

Attack = Callable[[Sequence[Picture]], Sequence[np.ndarray]]
Save = Annotated[Path | None, typer.Option(help="A folder for the images of each row.")]

app = typer.Typer(add_completion=False)


@dataclass
class VisibilityTable:
    """Prints a row for each attack. SSIMULACRA 2 only judges: no setting was chosen by it."""

    images: ImageSet
    models: Mapping[str, ModelLike]
    limit: int | None = None
    only: Sequence[str] | None = None
    save: Path | None = None
    named_surrogates: Sequence[ModelLike] = ()

    def __post_init__(self) -> None:
        listed = open_images(*self.images)
        self.classes = listed.classes()
        self.pictures = list(readable_pictures(listed))[: self.limit]
        self.targets = [Target(m, self.images.rasters[0], Runtime()) for m in self.models.values()]
        matches = (match_labels(self.classes, t.model, t.outputs) for t in self.targets)
        self.truths = np.array([[outputs[p.label] for p in self.pictures] for outputs in matches])
        self.right = self._is_right([picture.raster for picture in self.pictures])
        ensemble = Ensemble(self.named_surrogates, listed, Runtime())
        self.surrogates, self.steps = ensemble.load(), ensemble.default_steps
        self.passes = self.steps * len(self.surrogates)
        scores = "JOD", "Lowest JOD", "SSIMULACRA 2"
        print_heading("Attack", "Images", "Passes", *self.models, "Mean", *scores)

    def ours(self, name: str, budget: Budget, pictures: Sequence[Picture]) -> list[np.ndarray]:
        attacked = Adversary(ATTACKS[name], self._config(name, budget)).perturb(pictures).pictures
        return [picture.raster for picture in attacked]

    def scaled_down(self, pictures: Sequence[Picture]) -> list[np.ndarray]:
        """`refined` as it runs without a floor, with its change then fitted to one."""
        attacked, propose = [], ATTACKS["refined"].load()
        for first in range(0, len(pictures), 4):
            few = pictures[first : first + 4]
            batch = Batch(few, stack(picture.raster for picture in few))
            attacked += unstack(
                INVISIBLE.fit(batch, propose(batch, self._config("refined", PAPER)))
            )
        return attacked

    def theirs(self, name: str, pictures: Sequence[Picture]) -> list[np.ndarray]:
        """As its users would run it: away from the prediction of a pretrained ResNet-18."""
        rasters = [picture.raster for picture in pictures]
        surrogate = Surrogate(RESNET_18, rasters[0], Runtime())
        model = InTurn({surrogate: OwnClasses({})}, labels=())
        classes = surrogate.logits_of(rasters).argmax(dim=1)
        return library_attack(name, model, rasters, classes, INVISIBLE, eps=LIBRARY_LEVELS / 255)

    def on_our_surrogates(self, name: str, pictures: Sequence[Picture]) -> list[np.ndarray]:
        """With the true labels, on those of our surrogates that have outputs for them."""
        usable = {s: o for s, o in self.surrogates.items() if set(self.classes) <= set(o.outputs)}
        model, rasters = InTurn(usable, self.classes), [picture.raster for picture in pictures]
        classes = torch.tensor([self.classes.index(picture.label) for picture in pictures])
        options = {"eps": LIBRARY_LEVELS / 255} | ({} if name == "BSR" else {"steps": self.passes})
        return library_attack(name, model, rasters, classes, INVISIBLE, **options)

    def row(self, title: str, attack: Attack, passes: int = 0, limit: int | None = None) -> None:
        if self.only and title not in self.only:
            return
        clean = [picture.raster for picture in self.pictures[:limit]]
        attacked, right = attack(self.pictures[:limit]), self.right[:, : len(clean)]
        rates = (right & ~self._is_right(attacked)).sum(axis=1) / right.sum(axis=1)
        jods = jod(stack(clean), stack(attacked))
        judged = np.mean(list(map(ssimulacra2, clean[:JUDGED_IMAGES], attacked, strict=False)))
        scores = f"{jods.mean():.2f}", f"{jods.min():.3f}", f"{judged:.1f}"
        print_row(title, len(clean), passes, *percentages(rates), *scores)
        if self.save:
            (self.save / title).mkdir(parents=True, exist_ok=True)
            for number, pair in enumerate(zip(clean, attacked, strict=True)):
                PIL.Image.fromarray(np.hstack(pair)).save(self.save / title / f"{number:03}.png")

    def time_of_floor(self) -> None:
        """The two budgets take turns, so a slow spell hits both."""
        if self.only and "time" not in self.only:
            return
        seconds = dict.fromkeys((PAPER, INVISIBLE), 0.0)
        for budget in seconds:
            self.ours("refined", budget, self.pictures[:1])
        for first in range(0, min(TIMED_IMAGES, len(self.pictures)), 4):
            for budget in seconds:
                start = time.perf_counter()
                self.ours("refined", budget, self.pictures[first : first + 4])
                seconds[budget] += time.perf_counter() - start
        print(
            f"\nThe floor adds {seconds[INVISIBLE] / seconds[PAPER] - 1:.0%} to `refined`'s time."
        )

    def _config(self, name: str, budget: Budget) -> AttackConfig:
        config = AttackConfig(budget, bank=shipped_bank(len(self.images.rasters[0])))
        if not ATTACKS[name].needs_surrogates:
            return config
        return replace(config, surrogates=self.surrogates, steps=self.steps)

    def _is_right(self, rasters: Sequence[np.ndarray]) -> np.ndarray:
        return predictions(self.targets, rasters) == self.truths[:, : len(rasters)]


def ssimulacra2(clean: np.ndarray, attacked: np.ndarray) -> float:
    files = io.BytesIO(), io.BytesIO()
    for raster, file in zip((clean, attacked), files, strict=True):
        PIL.Image.fromarray(raster).save(file, "BMP")
    return compute_ssimulacra2(*files)


def fill(table: VisibilityTable) -> None:
    """The slow rows get only so many images."""
    row, ours, passes = table.row, table.ours, table.passes
    row("refined, invisible", partial(ours, "refined", INVISIBLE), passes, 128)
    row("refined, scaled down", table.scaled_down, passes, 32)
    row("DI-FGSM", partial(table.theirs, "DI-FGSM"), 10, 32)
    row("DI-FGSM on our surrogates", partial(table.on_our_surrogates, "DI-FGSM"), passes, 32)
    row("BSR", partial(table.theirs, "BSR"), BSR_PASSES, 12)
    row("BSR on our surrogates", partial(table.on_our_surrogates, "BSR"), BSR_PASSES, 12)
    row("learned, invisible", partial(ours, "learned", INVISIBLE), 0, 64)
    row("JPEG 90", lambda pictures: [as_jpeg(picture.raster, 90) for picture in pictures], 0, 48)
    row("refined, paper", partial(ours, "refined", PAPER), passes, 32)
    row("learned, paper", partial(ours, "learned", PAPER))
    table.time_of_floor()


@app.command()
@torch_settings()
def photos(folder: Path, limit: Limit = None, only: Only = None, save: Save = None) -> None:
    """FOLDER holds `test`, with a folder for each WordNet id."""
    fill(VisibilityTable(read(folder / "test"), PRETRAINED, limit, only, save))


@app.command()
@torch_settings()
def clothing(
    folder: Path, cache: Cache, limit: Limit = None, only: Only = None, save: Save = None
) -> None:
    """FOLDER holds `train` and `test`, each with a folder for each class."""
    fill(VisibilityTable(read(folder / "test"), clothing_targets(folder, cache), limit, only, save))


if __name__ == "__main__":
    app()
