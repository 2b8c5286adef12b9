"""Datasets and loaders, which are read as their own training code reads them."""

import random
from collections import UserList

import datasets
import numpy as np
import PIL.Image
import pytest
import torch
from support import pictures, write_class_folders
from torch.utils.data import BatchSampler, ConcatDataset, DataLoader, Subset, SubsetRandomSampler
from torchvision import transforms
from torchvision.datasets import ImageFolder

import zqba
from zqba import InputError
from zqba.core.images import Label
from zqba.data import open_images
from zqba.models.outputs.classes import match_labels

PETS = "cat", "dog", "fox"


def folders(root, names=PETS, each=2):
    for name in names:
        (root / name).mkdir(parents=True)
        for number in range(each):
            pixels = np.random.default_rng([*name.encode(), number]).integers(256, size=(12, 12, 3))
            PIL.Image.fromarray(pixels.astype(np.uint8)).save(root / name / f"{number}.png")
    return root


def labels_of(source, **options):
    return [entry.label for entry in open_images(source, **options).entries]


def outputs_of(source, count, classes=None):
    """The output that each image is scored against, in a model with these class names."""
    model = zqba.Model(torch.nn.Identity(), classes=classes)
    outputs = match_labels(open_images(source).classes(), model, count)
    return [outputs[label] for label in labels_of(source)]


@pytest.mark.parametrize(
    ("wrap", "rows"),
    [
        (lambda pets: DataLoader(pets, 4, shuffle=True, drop_last=True), range(6)),
        (lambda pets: DataLoader(pets, sampler=SubsetRandomSampler([5, 0, 2])), [0, 2, 5]),
        (lambda pets: DataLoader(pets, batch_sampler=BatchSampler([4, 1], 2, False)), [1, 4]),
        (lambda pets: DataLoader(pets, batch_sampler=[[3], [2, 0]]), [0, 2, 3]),
        (lambda pets: Subset(Subset(pets, torch.tensor([5, 3, 1])), [-1, 0]), [1, 5]),
        (lambda pets: DataLoader(Subset(ConcatDataset([pets, Subset(pets, [4])]), [6, 0])), [4, 0]),
    ],
)
def test_a_wrapper_is_read_as_the_dataset_inside(tmp_path, wrap, rows):
    pets = ImageFolder(folders(tmp_path), transforms.ToTensor())
    whole, found = pictures(pets), pictures(wrap(pets))
    assert [(p.label, p.digest) for p in found] == [(whole[r].label, whole[r].digest) for r in rows]
    assert found[0].label.name in PETS
    assert tmp_path in open_images(wrap(pets)).paths


def test_a_loader_of_a_hugging_face_dataset_keeps_its_names(tmp_path):
    root, cache = str(folders(tmp_path / "pets")), str(tmp_path / "cache")
    pets = datasets.load_dataset("imagefolder", data_dir=root, cache_dir=cache, split="train")
    loader = DataLoader(Subset(pets.with_format("torch"), [5, 0]))
    assert [picture.label for picture in pictures(loader)] == [Label("fox", 2), Label("cat", 0)]
    assert open_images(loader).positional_classes == 3


def test_a_sampler_that_draws_other_images_each_time_is_refused():
    class Half(torch.utils.data.Sampler):
        def __iter__(self):
            return iter(random.sample(range(100), 50))

    with pytest.raises(InputError, match="each epoch"):
        open_images(DataLoader(torch.zeros(100, 3, 12, 12), sampler=Half()))


def test_joined_datasets_are_matched_by_name(tmp_path):
    parts = {"all": PETS, "late": PETS[1:], "early": PETS[:2]}
    whole, late, early = (ImageFolder(folders(tmp_path / k, v, each=1)) for k, v in parts.items())
    assert outputs_of(ConcatDataset([late, whole]), 3) == [1, 2, 0, 1, 2]
    assert open_images(ConcatDataset([late, whole])).positional_classes == 3
    assert outputs_of(ConcatDataset([late, early]), 3, PETS[::-1]) == [1, 0, 2, 1]
    with pytest.raises(InputError, match="no class names"):
        outputs_of(ConcatDataset([late, early]), 3)


def test_numbered_folders_keep_the_numbers_that_the_dataset_gave_them(tmp_path):
    dataset = ImageFolder(folders(tmp_path, list(map(str, range(12))), each=1))
    assert outputs_of(dataset, 12) == outputs_of(dataset, 12, dataset.classes) == dataset.targets
    dataset.target_transform = lambda index: int(dataset.classes[index])
    assert outputs_of(dataset, 12, list("abcdefghijkl")) == list(map(int, dataset.classes))


class Reversed(ImageFolder):
    def __getitem__(self, row):
        image, label = super().__getitem__(row)
        return image, 2 - label


def edited(root):
    dataset = ImageFolder(root)
    dataset.samples = [(path, 2 - label) for path, label in dataset.samples]
    return dataset


@pytest.mark.parametrize("names", [PETS, ("0", "1", "2")])
@pytest.mark.parametrize(
    "build", [Reversed, edited, lambda root: ImageFolder(root, target_transform=lambda y: 2 - y)]
)
def test_labels_that_differ_from_the_folders_win(tmp_path, build, names):
    dataset = build(folders(tmp_path, names, each=1))
    assert outputs_of(dataset, 3) == outputs_of(dataset, 3, PETS[::-1]) == [2, 1, 0]
    assert open_images(dataset).positional_classes is None


def test_a_numbering_of_the_datasets_own_keeps_its_names(tmp_path):
    class Own(ImageFolder):
        def find_classes(self, directory):
            return list(PETS), {"cat": 7, "dog": 0, "fox": 1}

    dataset = Own(folders(tmp_path, each=1))
    assert labels_of(dataset) == [Label("cat", 7), Label("dog", 0), Label("fox", 1)]
    assert open_images(dataset).positional_classes is None


def test_one_corrected_label_leaves_the_names(tmp_path):
    dataset = ImageFolder(folders(tmp_path))
    dataset.samples[0] = dataset.samples[0][0], 2
    assert labels_of(dataset)[:2] == [Label("fox", 2), Label("cat", 0)]


def test_the_number_of_sorted_folders_stays_with_their_labels(tmp_path):
    dataset = ImageFolder(folders(tmp_path / "pets"))
    assert open_images(dataset, limit=1).sample(1).positional_classes == 3
    numbered = ImageFolder(folders(tmp_path / "numbered", "012"))
    others = [open_images(source) for source in (tmp_path / "pets", numbered)]
    others += [open_images(dataset, use_labels=False), open_images(dataset, [0] * 6)]
    assert [images.positional_classes for images in others] == [None] * 4


@pytest.mark.parametrize(
    "transform",
    [
        transforms.RandomHorizontalFlip(),
        transforms.RandomGrayscale(0.15),
        lambda image: image.rotate(random.choice([0, 90])),
        lambda image, own=np.random.default_rng(0): image.rotate(own.choice([0, 90])),  # noqa: B008
    ],
)
def test_a_random_transform_is_refused_and_the_generators_are_left_alone(tmp_path, transform):
    dataset = ImageFolder(folders(tmp_path, ["cat"], each=1), transform)
    before = random.getstate(), torch.get_rng_state().tolist()
    with pytest.raises(InputError, match="random transform"):
        open_images(DataLoader(dataset, shuffle=True), use_labels=False)
    assert (random.getstate(), torch.get_rng_state().tolist()) == before


def test_a_transform_that_draws_but_changes_nothing_is_read(tmp_path):
    assert len(pictures(ImageFolder(folders(tmp_path), transforms.RandomHorizontalFlip(0)))) == 6


@pytest.mark.parametrize("kind", [ImageFolder, Reversed])
def test_a_damaged_file_in_a_dataset_is_skipped(tmp_path, kind):
    (folders(tmp_path) / "cat/0.png").write_bytes(b"cut")
    done = zqba.perturb(kind(tmp_path, transforms.ToTensor()), attack="noise")
    assert (len(done.images), len(done.skipped)) == (5, 1)


def test_paths_cover_the_files_of_a_users_own_dataset(tmp_path):
    class Listed(torch.utils.data.Dataset):
        def __init__(self, files):
            self.files = files

        def __len__(self):
            return len(self.files)

        def __getitem__(self, row):
            return PIL.Image.open(self.files[row]), np.array([row])

    (tmp_path / "link.png").symlink_to(folders(tmp_path / "pets") / "cat/0.png")
    images = open_images(Listed([tmp_path / "link.png"]))
    assert tmp_path / "pets/cat/0.png" in images.paths
    assert images.classes() == [Label(index=0)]


def test_a_missing_class_is_a_question_unless_the_model_names_its_own(tmp_path, data, net):
    rasters, labels = (part[::3] + part[2::3] for part in data)
    write_class_folders(tmp_path, rasters, ["abc"[label] for label in labels])
    with pytest.raises(zqba.InputError, match="a class that the data lacks"):
        zqba.check(ImageFolder(tmp_path), net)
    (checked,) = zqba.check(ImageFolder(tmp_path), zqba.Model(net, classes=list("abc"))).targets
    assert sorted(checked.label_outputs.values()) == [0, 2]


def test_a_model_with_words_for_classes_takes_the_numbers_that_the_dataset_gives(tmp_path, data):
    write_class_folders(tmp_path, data[0][:12], range(12))
    model = zqba.Model(lambda images: images.flatten(1)[:, :12], classes=list("abcdefghijkl"))
    dataset = ImageFolder(tmp_path)
    (checked,) = zqba.check(dataset, model).targets
    assert {str(k): v for k, v in checked.label_outputs.items()} == dataset.class_to_idx


def test_numbered_folders_with_a_gap_are_a_question_however_the_dataset_is_dressed(tmp_path, data):
    class Wrapper(UserList):
        pass

    write_class_folders(tmp_path, data[0][:3], [0, 1, 3])
    wrapper = Wrapper(dataset := ImageFolder(tmp_path))
    wrapper.classes = dataset.classes
    for images, classes in ((dataset, list("abcd")), (wrapper, None)):
        with pytest.raises(zqba.InputError, match="a class that the data lacks"):
            zqba.check(images, zqba.Model(lambda x: x.flatten(1)[:, :4], classes=classes))


def test_check_notices_a_model_that_goes_by_the_folders_own_numbers(tmp_path):
    numbers = list(range(12)) * 2
    write_class_folders(tmp_path, [np.full((12, 12, 3), n, np.uint8) for n in numbers], numbers)

    def model(images):
        return -(255 * images.mean((1, 2, 3))[:, None] - torch.arange(12)).abs()

    assert "10 before 2" in zqba.check(ImageFolder(tmp_path), model).problems[0]
    assert not zqba.check(tmp_path, model).problems


def test_listing_a_loader_leaves_the_generator_of_its_sampler_alone():
    generator = torch.Generator().manual_seed(0)
    before, sampler = generator.get_state(), SubsetRandomSampler([4, 1], generator)
    assert len(pictures(DataLoader(torch.rand(6, 3, 12, 12), sampler=sampler))) == 2
    assert torch.equal(generator.get_state(), before)
