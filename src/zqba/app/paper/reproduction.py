"""Training the paper's networks, taking their maps and measuring the attacks on them."""

import hashlib
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from zqba.app.api.bank import bank as take_maps
from zqba.app.api.evaluate import evaluate
from zqba.app.api.perturb import perturb
from zqba.app.api.train import train
from zqba.app.paper.profiles import Profile
from zqba.app.paper.trials import GAUSSIAN, BankSpec, Outcome, Trial
from zqba.attacks import ATTACKS
from zqba.attacks.banks.bank import Bank
from zqba.attacks.banks.storage import load_bank
from zqba.core import seeds
from zqba.core.criterion import Criterion
from zqba.core.errors import InputError
from zqba.core.images import Picture
from zqba.core.progress import say
from zqba.core.resuming import Journal
from zqba.core.storage.locking import UNFINISHED
from zqba.core.tensors import PerImage
from zqba.data import Images, Stream, first_picture, open_images, readable_pictures
from zqba.data.sources.named import DATASETS
from zqba.evaluation.perturbing import PerturbedImage
from zqba.evaluation.results import correctness
from zqba.models.checkpoints import load_checkpoint
from zqba.models.outputs.classes import match_labels
from zqba.models.runner import Scored
from zqba.models.runtime import Runtime
from zqba.models.target import Target

LOADED_TARGETS = 8
ATTACKED_SETS = 20  # Enough for a row of Table 2, whose other rows have the same attacks.


class Reproduction:
    """The models, banks and measurements in one folder. Each is made when first asked for."""

    def __init__(
        self, profile: Profile, folder: Path, data: Path | None, seed: int, device: str | None
    ) -> None:
        self.profile, self.seed = profile, seed
        self.outcomes: dict[Trial, Outcome] = {}
        self._folder, self._data, self._device = folder, data, device
        self.images = cache(self._open)
        self._digest = cache(self._checkpoint_digest)
        self._target = lru_cache(LOADED_TARGETS)(self._load_target)
        self._attacked = lru_cache(ATTACKED_SETS)(self._attack)
        self._decoded: dict[tuple[str, bool], list[Picture]] = {}

    def has(self, dataset: str, network: str) -> bool:
        return (dataset, network) in self.profile.epochs

    def covers(self, trial: Trial) -> bool:
        """Tells whether the profile trains the trial's target and surrogate."""
        return all(self.has(*model) for model in _models(trial))

    def checkpoint(self, dataset: str, network: str) -> Path:
        path = self._folder / "models" / f"{dataset}-{network}.safetensors"
        if not path.exists():
            say(f"Training {network} on {dataset}")
            train(
                dataset,
                network,
                output=path,
                data=self._data,
                epochs=self.profile.epochs[dataset, network],
                pretrained=network in self.profile.pretrained,
                limit=self.profile.training_images,
                seed=self.seed,
                device=self._device,
            )
        if load_checkpoint(path).training["epochs"] != self.profile.epochs[dataset, network]:
            raise InputError(f"{path} was trained for other epochs than this profile's. Move it.")
        return path

    def bank_images(self, dataset: str) -> Images:
        """Returns training images, so that no map has seen an image that is attacked."""
        return self.images(dataset, "train").limited(self.profile.bank_images)

    def test_images(self, dataset: str, count: int | None) -> Images:
        return open_images(self.images(dataset, DATASETS[dataset].held_out), limit=count)

    def bank(self, maps: BankSpec) -> Bank:
        if maps.kind == GAUSSIAN:
            real = self.bank(replace(maps, kind="guided"))
            random = seeds.generator(self.seed, GAUSSIAN)
            noise = torch.from_numpy(random.standard_normal(real.maps.shape, np.float32))
            return replace(real, kind=GAUSSIAN, maps=noise, provenance={"surrogates": []})
        path = self._folder / "banks" / f"{maps.dataset}-{maps.network}-{maps.kind}.safetensors"
        surrogate = self._target(maps.dataset, maps.network)
        if path.exists() and surrogate.identity.matches((stored := load_bank(path)).identities[0]):
            return stored
        say(f"Taking {maps.kind} maps from {maps.network} on {maps.dataset}")
        learns = maps.kind == "learned"
        take_maps(
            self.images(maps.dataset, "train") if learns else self.bank_images(maps.dataset),
            self.checkpoint(maps.dataset, maps.network),
            maps=maps.kind,
            output=path,
            thumbnails=True,
            steps=self.profile.learning_steps,
            limit=10 * self.profile.bank_images,
            seed=self.seed,
            device=self._device,
        )
        return load_bank(path)

    def clean_accuracy(self, dataset: str, network: str) -> float | None:
        """Returns the accuracy on the whole test set in %, or None if the profile lacks it."""

        def compute() -> float:
            say(f"Scoring {network} on {dataset}")
            target = self._target(dataset, network)
            images = self.test_images(dataset, self.profile.clean_images)
            correct = [
                target.score(pictures, self._labels(dataset, target, pictures)).correct
                for pictures in Stream(images)
            ]
            return 100 * float(torch.cat(correct).double().mean())

        if not self.has(dataset, network):
            return None
        return float(self._cached([dataset, network, self._digest(dataset, network)], compute))

    def measure(self, trial: Trial) -> Outcome:
        """Runs a trial that the profile `covers`, unless its outcome is already stored."""
        if not ATTACKS[trial.attack].keeps_budget:
            trial = replace(trial, min_ssim=0.0, max_linf=255)  # One step serves every budget.
        if trial not in self.outcomes:
            # With the weights in its key, a step is redone when a model is trained again.
            key = asdict(trial) | {"models": [self._digest(*model) for model in _models(trial)]}
            self.outcomes[trial] = Outcome(**self._cached(key, lambda: asdict(self._run(trial))))
        return self.outcomes[trial]

    def _run(self, trial: Trial) -> Outcome:
        say(f"Measuring {trial.attack} on {trial.target}, {trial.dataset}")
        if trial.queries:
            return self._query(trial)
        target, pictures = self._target(trial.dataset, trial.target), self._pictures(trial)
        attacked = self._attacked(replace(trial, target=""))
        labels = self._labels(trial.dataset, target, pictures)
        before = target.score(pictures, labels).correct.numpy()
        changed = [p.with_raster(a.pixels) for p, a in zip(pictures, attacked, strict=True)]
        after = target.score(changed, labels).correct.numpy()
        maps = trial.maps
        is_own = maps and (maps.dataset, maps.network) == (trial.dataset, trial.target)
        white_box = bool(maps and is_own and maps.kind != GAUSSIAN)
        return _outcome(before, after, np.array([image.ssim for image in attacked]), white_box)

    def _attack(self, trial: Trial) -> Sequence[PerturbedImage]:
        """Runs a zero-query attack, whose images then serve for every target."""
        maps = trial.maps
        return perturb(
            self._trial_images(trial),
            bank=self.bank(maps) if maps else None,
            surrogate=self.checkpoint(maps.dataset, maps.network) if maps else None,
            weight=trial.weight,
            select=trial.select,
            **self._options(trial),
        ).images

    def _query(self, trial: Trial) -> Outcome:
        # Only a long query attack is slow enough to be worth resuming part-way.
        folder = self._folder / UNFINISHED / f"{trial.attack}-{trial.dataset}"
        output = folder if trial.queries != 1 else None
        run = evaluate(
            self._trial_images(trial),
            self._target(trial.dataset, trial.target),  # type: ignore[arg-type, unused-ignore]
            output=output,
            controls=False,
            checks=False,
            omit_pictures=True,
            queries=trial.queries,
            **self._options(trial),
        )
        if output:
            shutil.rmtree(output)
        before, after = correctness(run.rows)
        failed = run.rows["queries"].to_numpy()[~after].tolist()
        return _outcome(before, after, run.rows["ssim"].to_numpy(), False, sorted(failed))

    def _options(self, trial: Trial) -> dict[str, Any]:
        budget = {"attack": trial.attack, "min_ssim": trial.min_ssim, "max_linf": trial.max_linf}
        return budget | {"seed": self.seed, "device": self._device, "progress": False}

    def _trial_images(self, trial: Trial) -> Images:
        count = self.profile.query_images if trial.few_images else self.profile.attacked_images
        return self.test_images(trial.dataset, count)

    def _pictures(self, trial: Trial) -> list[Picture]:
        if (key := (trial.dataset, trial.few_images)) not in self._decoded:
            self._decoded[key] = list(readable_pictures(self._trial_images(trial)))
        return self._decoded[key]

    def _labels(self, dataset: str, target: Target, pictures: Sequence[Picture]) -> PerImage | None:
        classes = self.test_images(dataset, None).classes()
        return target.answers(pictures, match_labels(classes, target.model, target.outputs))

    def _cached(self, key: object, compute: Callable[[], Any]) -> Any:
        return Journal(self._folder / "steps").cached_json(key, compute)

    def _checkpoint_digest(self, dataset: str, network: str) -> str:
        with self.checkpoint(dataset, network).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]

    def _open(self, dataset: str, split: str) -> Images:
        return open_images(f"{dataset}:{split}", data=self._data)

    def _load_target(self, dataset: str, network: str) -> Target:
        sample = first_picture(self.test_images(dataset, None)).raster
        return _CachingTarget(self.checkpoint(dataset, network), sample, Runtime(self._device))


def _outcome(
    before: np.ndarray,
    after: np.ndarray,
    ssim: np.ndarray,
    white_box: bool,
    queries_to_fail: Sequence[int] = (),
) -> Outcome:
    return Outcome(
        images=len(before),
        clean_accuracy=100 * float(before.mean()),
        accuracy=100 * float(after.mean()),
        ssim=float(ssim.mean()),
        ssim_min=float(ssim.min()),
        white_box=white_box,
        right_before="".join(map(str, before.astype(int))),
        right_after="".join(map(str, after.astype(int))),
        queries_to_fail=list(queries_to_fail),
    )


def _models(trial: Trial) -> list[tuple[str, str]]:
    """Returns the dataset and network of the trial's target, and of any surrogate."""
    surrogates = [(trial.maps.dataset, trial.maps.network)] if trial.maps else []
    return [(trial.dataset, trial.target), *surrogates]


class _CachingTarget(Target):
    """Scores clean images once. Dozens of trials share them, and they would be half the work."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._clean: dict[tuple[str, ...], tuple[list[str], Scored]] = {}

    def score(
        self,
        pictures: Sequence[Picture],
        labels: PerImage | None,
        criterion: Criterion | None = None,
    ) -> Scored:
        if labels is None:  # It would be judged by its own answers, which no trial may reuse.
            return super().score(pictures, labels, criterion)
        ids, digests = tuple(p.id for p in pictures), [p.digest for p in pictures]
        if ids not in self._clean:  # Clean pictures are scored before their attacked copies.
            self._clean[ids] = digests, super().score(pictures, labels, criterion)
        clean_digests, scored = self._clean[ids]
        return scored if digests == clean_digests else super().score(pictures, labels, criterion)
