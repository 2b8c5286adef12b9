"""A table of how often images land in a chosen class, with each class as the goal in turn."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from image_sets import ImageSet
from library_attacks import InTurn, library_attack
from strength_table import percentages
from timing import print_heading, print_row

from zqba.attacks import ATTACKS
from zqba.attacks.banks.storage import shipped_bank
from zqba.attacks.config import AttackConfig
from zqba.budget import Budget
from zqba.budget.visibility import jod
from zqba.core.images import Label, Picture, stack
from zqba.core.targeted import TargetedMisclassification
from zqba.data import open_images, readable_pictures
from zqba.evaluation.adversary import Adversary
from zqba.models.outputs.classes import match_labels
from zqba.models.runtime import Runtime
from zqba.models.sources import ModelLike
from zqba.models.target import Target
from zqba.training.surrogates import Ensemble

Attack = Callable[[Sequence[Picture], Label], Sequence[np.ndarray]]


class TargetedTable:
    """Each class gets `per_class` images of other classes, and no image is used twice.

    The surrogates are fitted once for all the classes, as `zqba perturb` would fit them for each.
    """

    def __init__(
        self,
        images: ImageSet,
        models: Mapping[str, ModelLike],
        per_class: int,
        surrogates: Sequence[ModelLike] = (),
    ) -> None:
        listed = open_images(*images)
        self.classes, unused = listed.classes(), list(readable_pictures(listed))
        self.groups = {}
        for goal in self.classes:
            self.groups[goal] = [picture for picture in unused if picture.label != goal][:per_class]
            unused = [picture for picture in unused if picture not in self.groups[goal]]
        self.targets = [Target(model, images.rasters[0], Runtime()) for model in models.values()]
        self.surrogates = Ensemble(surrogates, listed, Runtime(), chosen=self.classes).load()
        print_heading("Attack", "Images", "Passes", *models, "Mean", "JOD")

    def ours(self, name: str, passes: int = 0) -> None:
        def attack(pictures: Sequence[Picture], goal: Label) -> list[np.ndarray]:
            config = AttackConfig(
                Budget(),
                criterion=TargetedMisclassification(goal),
                bank=shipped_bank(len(pictures[0].raster)),
                steps=max(passes // len(self.surrogates), 1),
                surrogates=self.surrogates if passes else {},
            )
            attacked = Adversary(ATTACKS[name], config).perturb(pictures).pictures
            return [picture.raster for picture in attacked]

        self._print(f"`{name}`", passes, attack)

    def di_fgsm(self, row: str, passes: int, **options: float) -> None:
        def attack(pictures: Sequence[Picture], goal: Label) -> list[np.ndarray]:
            model, rasters = InTurn(self.surrogates, self.classes), [p.raster for p in pictures]
            goals = torch.full((len(pictures),), self.classes.index(goal))
            return library_attack(
                "DI-FGSM", model, rasters, goals, steps=passes, targeted=True, **options
            )

        self._print(row, passes, attack)

    def _print(self, row: str, passes: int, attack: Attack) -> None:
        clean = [picture for group in self.groups.values() for picture in group]
        goals = [goal for goal, group in self.groups.items() for _ in group]
        attacked = [raster for goal, group in self.groups.items() for raster in attack(group, goal)]
        rates = []
        for target in self.targets:
            outputs = match_labels(self.classes, target.model, target.outputs)
            right = target.score(clean, torch.tensor([outputs[p.label] for p in clean])).correct
            landed = target.logits_of(attacked).argmax(dim=1) == torch.tensor(
                [outputs[g] for g in goals]
            )
            rates.append(float(landed[right].double().mean()))
        visibility = jod(stack(picture.raster for picture in clean), stack(attacked)).mean()
        print_row(row, len(clean), passes, *percentages(np.array(rates)), f"{visibility:.2f}")
