"""Recognising a dataset's splits by their names, as folders or as shards of Parquet."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from zqba.core.errors import InputError
from zqba.core.storage.atomic import is_system_file
from zqba.data.file_tree import METADATA_NAMES

# The words are those that Hugging Face knows splits by, and a few more that people use.
SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:(?P<train>train|training)|(?P<val>val|valid|validation|dev)"
    r"|(?P<test>test|testing|eval|evaluation|holdout))(?:set|data)?(?![a-z])"
)
NUMBERED_SHARD = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<total>\d{5})")


def split_named(name: str) -> str | None:
    """The split that a word in this name stands for: "train", "val" or "test"."""
    word = SPLIT_WORD.search(name.lower())
    return word.lastgroup if word else None


def split_folders(folder: Path) -> list[Path]:
    """The folders in this one that are splits. It is empty if they are classes."""
    children = _subfolders(folder)
    # "seg_train" and "seg_test" differ only in that word, unlike "bullet train" and "test tube".
    alike = defaultdict(list)
    for child in children:
        if split_named(child.name):
            alike[SPLIT_WORD.sub("", child.name.lower())].append(child)
    splits = max(alike.values(), key=len, default=[])
    named = [child for group in alike.values() for child in group]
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


def shard_groups(files: Iterable[Path]) -> Mapping[Path, Sequence[Path]]:
    """Sorts Parquet files into the sets that belong together, each under a glob that finds it."""
    groups = defaultdict(list)
    for file in sorted(files):
        if shard := NUMBERED_SHARD.match(file.name):
            pattern = f"{shard['stem']}-*-of-*.parquet"
        elif split_named(file.name):
            pattern = re.sub(r"\d+", "*", file.name)
        else:
            pattern = "*.parquet"
        groups[file.with_name(pattern)].append(file)
    return {files[0] if len(files) == 1 else glob: files for glob, files in groups.items()}


def require_all_shards(files: Sequence[Path]) -> None:
    """Refuses a split whose file names show that a shard is missing."""
    shard = NUMBERED_SHARD.match(files[0].name)
    if shard and len(files) != int(shard["total"]):
        pattern = files[0].with_name(f"{shard['stem']}-*.parquet")
        raise InputError(
            f"{files[0].parent} has {len(files)} of the {int(shard['total'])} shards of "
            f"{shard['stem']}. Fetch the rest, or give '{pattern}' to use those that are there."
        )


def several_splits(source: Path, splits: Sequence[Path], otherwise: str = "") -> InputError:
    """The error for a whole dataset that was given where one of its splits is needed."""
    held_out = next((split for split in splits if split_named(split.name) != "train"), splits[0])
    names = ", ".join(
        str(split.relative_to(source)) if split.is_relative_to(source) else split.name
        for split in splits[:10]
    )
    return InputError(
        f"{source} is divided into splits: {names}. Give one, such as '{held_out}'{otherwise}."
    )
