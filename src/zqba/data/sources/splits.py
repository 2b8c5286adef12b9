"""Recognising a dataset's splits by their names, as folders or as shards of Parquet."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from zqba.core.errors import InputError
from zqba.core.storage.atomic import is_system_file
from zqba.data.labels.metadata import METADATA_NAMES

# The words are those that Hugging Face knows splits by, and a few more that people use.
SPLIT_WORD = re.compile(
    "(?<![a-z])(?:(?P<train>train|training)|(?P<val>val|valid|validation|dev)"
    "|(?P<test>test|testing|eval|evaluation|holdout))(?:set|data)?(?![a-z])"
)
NUMBERED_SHARD = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<total>\d{5})")


def split_named(name: str) -> str | None:
    """Returns "train", "val" or "test", if a word in the name stands for that split."""
    word = SPLIT_WORD.search(name.lower())
    return word.lastgroup if word else None


def split_folders(folder: Path) -> list[Path]:
    """Lists the folders in this one that are splits. There are none if they are classes."""
    children = _subfolders(folder)
    named = [child for child in children if split_named(child.name)]
    # "seg_train" and "seg_test" differ only in that word, unlike "bullet train" and "test tube".
    alike = defaultdict(list)
    for child in named:
        alike[re.sub(SPLIT_WORD, "", child.name.lower())].append(child)
    splits = max(alike.values(), key=len, default=[])
    if len(named) == len(children) > 1 and all(map(_holds_classes, named)):
        splits = named  # Such as "train_images" and "test_data".
    hold_classes = any(map(_holds_classes, splits))
    if len(kinds := {split_named(split.name) for split in splits}) > 1:
        is_whole = "train" in kinds or len(splits) == len(children)
        return splits if hold_classes or (is_whole and 2 * len(splits) >= len(children)) else []
    # CIFAR-100 has a class named "train", so one such name counts only if it stands alone.
    return splits if len(children) == 1 and "" in alike and hold_classes else []


def _subfolders(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.glob("*/")) if not is_system_file(path.name)]


def _holds_classes(folder: Path) -> bool:
    with suppress(OSError):
        return bool(_subfolders(folder)) or any((folder / n).exists() for n in METADATA_NAMES)
    return False


def shard_groups(files: Iterable[Path]) -> dict[Path, list[Path]]:
    """Sorts Parquet files into the sets that belong together, each under a glob that finds it."""
    groups = defaultdict(list)
    for file in sorted(files):
        if shard := NUMBERED_SHARD.match(file.name):
            pattern = f"{shard['stem']}-*-of-*.parquet"
        else:
            pattern = re.sub(r"\d+", "*", file.name) if split_named(file.name) else "*.parquet"
        groups[file.with_name(pattern)].append(file)
    return {files[0] if len(files) == 1 else glob: files for glob, files in groups.items()}


def split_shards(folder: Path) -> dict[str | None, list[Path]]:
    """Finds each split's Parquet files: in the folder, or a level down as Hugging Face has them."""
    found: dict[str | None, list[Path]] = {}
    for pattern in ("*.parquet", "*/*-?????-of-?????*.parquet"):
        groups = shard_groups(folder.glob(pattern)).values()
        # "train.parquet" is the split itself, and "train_labels.parquet" is not.
        for files in sorted(groups, key=lambda files: len(files[0].name)):
            found.setdefault(split_named(files[0].name), files)
    return found


def shards_of(folder: Path, split: str) -> Sequence[Path]:
    files = split_shards(folder).get(split)
    return all_shards(files) if files else []


def all_shards(files: Sequence[Path]) -> Sequence[Path]:
    """Returns the files of a split, unless their names show that a shard is missing."""
    shard = NUMBERED_SHARD.match(files[0].name)
    if shard and len(files) != int(shard["total"]):
        pattern = files[0].with_name(f"{shard['stem']}-*.parquet")
        raise InputError(
            f"{files[0].parent} has {len(files)} of the {int(shard['total'])} shards of "
            f"{shard['stem']}. Fetch the rest, or give '{pattern}' to use those that are there."
        )
    return files


def several_splits(source: Path, splits: Sequence[Path], otherwise: str = "") -> InputError:
    """Makes the error for a whole dataset that was given where one of its splits is needed."""
    held_out = next((split for split in splits if split_named(split.name) != "train"), splits[0])
    names = ", ".join(str(split.relative_to(source)) for split in splits[:10])
    return InputError(
        f"{source} is divided into splits: {names}. Give one, such as '{held_out}'{otherwise}."
    )
