"""Running a training to its end, with its state in a file beside the checkpoint."""

from pathlib import Path

from zqba.core.progress import progress_bar
from zqba.core.resuming import Optimisation, optimise


def state_path(checkpoint: Path) -> Path:
    return checkpoint.with_name(f"{checkpoint.name}.unfinished")


def run(trainer: Optimisation, path: Path | None, progress: bool) -> None:
    with progress_bar("Training", trainer.steps, visible=progress) as advance:
        optimise(trainer, path, advance)
