"""How much of the paper is redone, and at what size. Folders store a digest of its `repr`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from zqba.data.sources.named import DATASETS
from zqba.models.networks import PAPER_NETWORKS


@dataclass(frozen=True)
class Profile:
    name: str
    epochs: Mapping[tuple[str, str], int]  # By dataset and network. Others are not run.
    bank_images: int
    attacked_images: int
    weights: tuple[float, ...]  # For Figure 3.
    query_images: int
    queries: int
    learning_steps: int
    training_images: int | None = None
    clean_images: int | None = None
    warning: str = ""
    # The networks that start from ImageNet weights. Stored digests were made without this field.
    pretrained: tuple[str, ...] = field(default=(), repr=False)


CPU_EPOCHS = {
    ("cifar10", "mobilenetv2"): 12,
    ("cifar10", "efficientnet-b2"): 6,
    ("cifar10", "resnet18"): 7,
    ("cifar100", "mobilenetv2"): 12,
    ("cifar100", "resnet18"): 4,
    ("tiny-imagenet", "mobilenetv2"): 4,
    ("tiny-imagenet", "resnet18"): 4,
}

PROFILES = {
    "smoke": Profile(
        "smoke",
        dict.fromkeys(CPU_EPOCHS, 1),
        bank_images=8,
        attacked_images=12,
        weights=(0.2, 0.4, 0.8),
        query_images=4,
        queries=8,
        learning_steps=2,
        training_images=256,
        clean_images=24,
        warning="These models are barely trained. The figures only show that the code runs.",
    ),
    "cpu": Profile(
        "cpu",
        CPU_EPOCHS,
        bank_images=1000,
        attacked_images=1000,
        weights=(0.1, 0.2, 0.4, 0.5, 1.0),
        query_images=200,
        queries=1000,
        learning_steps=200,
    ),
    "full": Profile(
        "full",
        {(dataset, network): 60 for dataset in DATASETS for network in PAPER_NETWORKS},
        bank_images=10_000,
        attacked_images=10_000,
        weights=tuple(tenths / 10 for tenths in range(1, 11)),
        query_images=1000,
        queries=5000,
        learning_steps=600,
        pretrained=("efficientnet-b2",),
    ),
}
