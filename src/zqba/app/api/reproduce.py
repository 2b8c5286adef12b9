"""`zqba.reproduce`"""

import hashlib
from dataclasses import asdict
from pathlib import Path

from zqba.app.options import ReproduceOptions
from zqba.app.paper.claims import claims
from zqba.app.paper.figures import FIGURES
from zqba.app.paper.pages import write_page, write_table
from zqba.app.paper.profiles import PROFILES
from zqba.app.paper.reproduction import Reproduction
from zqba.app.paper.tables import TABLES
from zqba.app.signatures import with_options
from zqba.core import defaults
from zqba.core.errors import InputError, require_choice
from zqba.core.extras import import_extra
from zqba.core.storage.folders import FolderFormat
from zqba.core.storage.locking import UNFINISHED, output_path, reserve
from zqba.data.sources.named import DATASETS
from zqba.models.runtime import choose_device

REPRODUCTION = FolderFormat(
    "zqba-reproduction", 1, "reproduction.json", lambda _: (), lambda _: "a reproduction"
)


@with_options(ReproduceOptions)
def reproduce(options: ReproduceOptions) -> Path:
    """Redoes the paper's tables and figures. A stopped call goes on when it is repeated.

    Returns:
        The path of the page that shows them all.

    Raises:
        InputError: If a dataset is incomplete, or `output` holds work with other settings.

    Example:
        >>> zqba.reproduce("smoke", "paper", data="datasets")  # doctest: +SKIP
        PosixPath('paper/index.html')
    """
    profile, data, seed, device = options.profile, options.data, options.seed, options.device
    require_choice("--profile", profile, defaults.Profile)
    # What would stop the run hours from now stops it here.
    choose_device(device)
    import_extra("pytorch_grad_cam", "cam", "Table 5")
    folder = output_path(options.output)
    reproduction = Reproduction(
        PROFILES[profile], folder, None if data is None else Path(data), seed, device
    )
    settings = {
        "profile": _digest(reproduction.profile),
        "seed": seed,
        "data": _data_digest(reproduction),
    }
    _require_same_settings(folder, settings)

    with reserve(folder / UNFINISHED):
        for dataset, network in reproduction.profile.epochs:
            reproduction.checkpoint(dataset, network)
        tables = []
        for make in (*TABLES, claims):
            tables.append(make(reproduction))
            write_table(tables[-1], reproduction.profile, folder)
        figures = {name: draw(reproduction) for name, draw in FIGURES.items()}
        measurements = [
            asdict(trial) | asdict(outcome) for trial, outcome in reproduction.outcomes.items()
        ]
        REPRODUCTION.write_index(folder, {"settings": settings, "measurements": measurements})
        return write_page(reproduction.profile, [tables[-1], *tables[:-1]], figures, folder)


def _require_same_settings(folder: Path, settings: dict[str, object]) -> None:
    """What the folder keeps is trusted, so it must all come from the same settings."""
    earlier = REPRODUCTION.read_index(folder).get("settings")
    if earlier is None:
        with REPRODUCTION.staged(folder) as staging:
            REPRODUCTION.write_index(staging, {"settings": settings})
    elif changed := [key for key in settings if earlier.get(key) != settings[key]]:
        raise InputError(
            f"{folder} holds a reproduction that differs in its {' and '.join(changed)}. Repeat "
            "that command to go on with it, or give -o a new folder."
        )


def _data_digest(reproduction: Reproduction) -> str:
    splits = [
        reproduction.images(d.name, split)
        for d in DATASETS.values()
        for split in ("train", d.held_out)
    ]
    whole = (count for dataset in DATASETS.values() for count in dataset.sizes)
    for images, count in zip(splits, whole, strict=True):
        if len(images) != count and reproduction.profile.training_images is None:
            raise InputError(
                f"{images.name} has {len(images):,} images here, and the paper's has {count:,}. "
                "Give --data the whole datasets, or use --profile smoke."
            )
    return _digest([images.entries for images in splits])


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
