"""`zqba reproduce` in many processes, since one alone leaves a large GPU nearly idle.

The processes fill the folder with models, banks and measurements, which `reproduce` then finds.
"""

import multiprocessing
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from unittest import mock

import torch
import typer

import zqba
from zqba.app.paper.claims import claims
from zqba.app.paper.profiles import PROFILES
from zqba.app.paper.reproduction import Reproduction
from zqba.app.paper.tables import TABLES
from zqba.app.paper.trials import GAUSSIAN, Outcome, Trial

Job = tuple[str, Path, Path]  # The profile, the folder and the data.


@cache
def opened(job: Job) -> Reproduction:
    return Reproduction(PROFILES[job[0]], *job[1:], seed=0, device=None)


def all_trials(job: Job) -> list[Trial]:
    """Finds what the tables ask for, by making them from placeholders."""
    placeholder = Outcome(1, 100, 100, 1, 1, False, "1", "1", [])
    with (
        mock.patch.object(Reproduction, "measure", return_value=placeholder) as measure,
        mock.patch.object(Reproduction, "clean_accuracy", return_value=100),
    ):
        for make in (*TABLES, claims):
            make(opened(job))
    return list(dict.fromkeys(call.args[0] for call in measure.call_args_list))


def prepare(job: Job, model: tuple[str, str], trials: list[Trial]) -> None:
    print(*model, opened(job).clean_accuracy(*model), flush=True)
    for maps in {trial.maps for trial in trials if trial.maps and trial.maps.kind != GAUSSIAN}:
        if (maps.dataset, maps.network) == model:
            opened(job).bank(maps)


def measure(job: Job, trials: list[Trial]) -> None:
    for trial in trials:
        opened(job).measure(trial)


def main(profile: str, folder: Path, data: Path, processes: int = 14) -> None:
    job = profile, folder, data
    stop = mock.patch.object(Reproduction, "checkpoint", side_effect=InterruptedError)
    with stop, suppress(InterruptedError):  # This checks the data, and marks the folder.
        zqba.reproduce(profile, folder, data=data)
    trials = all_trials(job)

    sharing_images = defaultdict(list)
    for trial in trials:
        is_slow = trial.queries or trial.select != "random"
        sharing_images[trial if is_slow else (trial.dataset, trial.maps)].append(trial)
    context = multiprocessing.get_context("spawn")
    # A training's process ends with it, which frees its memory on the GPU.
    with ProcessPoolExecutor(
        processes, context, torch.set_num_threads, (1,), max_tasks_per_child=1
    ) as pool:
        for done in [
            pool.submit(prepare, job, model, trials) for model in PROFILES[profile].epochs
        ]:
            done.result()
    with ProcessPoolExecutor(processes, context, torch.set_num_threads, (1,)) as pool:
        for done in [pool.submit(measure, job, group) for group in sharing_images.values()]:
            done.result()
    print(zqba.reproduce(profile, folder, data=data))


if __name__ == "__main__":
    typer.run(main)
