"""Running a training to its end, so that a kill costs a few seconds of it."""

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zqba.core.errors import InputError
from zqba.core.progress import progress_bar
from zqba.core.storage.tensor_files import TensorFormat
from zqba.training.trainer import Trainer

UNFINISHED = TensorFormat("training-state", 1, "Delete it to train afresh.", is_result=False)
LEAST_SAVE_INTERVAL = 10.0  # Seconds.
SAVING_SHARE = 0.02  # Of the time. Large networks are saved less often to keep to it.


def state_path(checkpoint: Path) -> Path:
    return checkpoint.with_name(f"{checkpoint.name}.unfinished")


def run(trainer: Trainer, settings: Mapping[str, Any], path: Path | None, progress: bool) -> None:
    """Goes on from the state at `path`, if there is one, and keeps that state up to date."""
    if path is not None and path.exists():
        _restore(trainer, settings, path)
    next_save = time.monotonic() + LEAST_SAVE_INTERVAL
    with progress_bar("Training", trainer.steps, visible=progress) as advance:
        advance(trainer.step)
        while trainer.step < trainer.steps:
            trainer.advance()
            advance(1)
            if path is not None and (started := time.monotonic()) >= next_save:
                state = {"settings": settings, "step": trainer.step, "seen": trainer.accuracies}
                UNFINISHED.write(path, trainer.tensors(), {"state": json.dumps(state)})
                spent = time.monotonic() - started
                next_save = started + max(spent / SAVING_SHARE, LEAST_SAVE_INTERVAL)


def _restore(trainer: Trainer, settings: Mapping[str, Any], path: Path) -> None:
    with UNFINISHED.reading(path) as (tensors, metadata):
        state = json.loads(metadata["state"])
        if changed := [key for key in settings if state["settings"].get(key) != settings[key]]:
            raise InputError(
                f"{path} is an unfinished training that differs in its {' and '.join(changed)}. "
                "Repeat that command to finish it, or delete the file to train afresh."
            )
        trainer.restore(tensors, state["step"], state["seen"])
