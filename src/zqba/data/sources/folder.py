"""Image files: one, a folder of them, or a folder of class folders."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from zqba.core.errors import InputError
from zqba.core.images import Entry
from zqba.core.label_sets import label_from
from zqba.core.storage.folders import IMAGE_FOLDER
from zqba.data.collection import Images
from zqba.data.labels import to_label
from zqba.data.labels.metadata import with_metadata_labels
from zqba.data.sources import Request
from zqba.data.sources.file_names import path_id
from zqba.data.sources.file_tree import FileTree
from zqba.data.sources.parquet import is_image_shard, open_shards
from zqba.data.sources.protected_paths import protected_paths
from zqba.data.sources.splits import all_shards, several_splits, shard_groups, split_folders


def open_path(request: Request) -> Images | None:
    """Lists a folder, and takes any other path for a single image."""
    if (path := request.path) is None:
        return None
    if not path.exists():
        raise InputError(
            f"{path} does not exist. Give an image, a folder, a Parquet or .npz file, or a name "
            "such as cifar10:test."
        )
    if path.is_dir():
        return open_folder(path, request)
    entries = path_entries([path.name])
    return Images(
        path.name, entries, lambda wanted: (path for _ in wanted), protected_paths([path])
    )


def open_folder(folder: Path, request: Request) -> Images:
    """Lists all the images below a folder in path order, or else its shards of Parquet."""
    tree, name = FileTree(folder), folder.absolute().name
    files, has_images = tree.files, len(tree.files) > len(tree.unreadable)
    # A Hugging Face repository may keep a picture for its README beside the shards.
    if tree.parquet and (not has_images or is_image_shard(tree.parquet[0])):
        if len(groups := shard_groups(tree.parquet)) > 1:
            raise several_splits(folder, list(groups))
        return open_shards(all_shards(tree.parquet), name, request)
    if not files:
        raise InputError(
            f"{folder} holds no images. Give a folder of image files or of class folders, "
            "or a Parquet file."
        )

    def read(positions: Sequence[int]) -> Iterator[Path]:
        return (folder / files[position] for position in positions)

    entries = path_entries(files)
    for position in tree.unreadable:
        entries[position] = entries[position]._replace(label=None)
    images = Images(name, entries, read, protected_paths([folder, *tree.links]), tree.unreadable)
    # What `perturb` made from a Parquet file or an array has fuller labels than its paths show.
    if listed := IMAGE_FOLDER.read_index(folder).get("images"):
        labels = {image["file"]: image["label"] and label_from(image["label"]) for image in listed}
        return images.labelled(lambda entry: labels.get(entry.id, entry.label))
    if not request.use_labels:
        return images
    if splits := split_folders(folder):
        otherwise = ". To take them all as one set, pass --labels TABLE or --no-labels"
        raise several_splits(folder, splits, otherwise)
    if tree.empty_folders and any(entry.label for entry in entries):
        # People also keep empty folders on purpose, so that other tools number the classes right.
        empty = ", ".join(map(path_id, tree.empty_folders))
        images = images.with_absence(f"These class folders are empty: {empty}.")
    return with_metadata_labels(images, folder, tree.metadata) if tree.metadata else images


def path_entries(files: Sequence[str]) -> list[Entry]:
    """Lists images by their relative paths, whose first folder names the class."""
    entries = []
    for position, image_id in enumerate(map(path_id, files)):
        first, is_nested, _ = image_id.partition("/")
        entries.append(Entry(image_id, to_label(first, {}) if is_nested else None, position))
    return entries
