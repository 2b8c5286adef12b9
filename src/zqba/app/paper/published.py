"""The figures that the paper prints. Accuracies are in %.

Tuples follow the order of `DATASETS` or of `PAPER_NETWORKS`, which is the paper's.
"""

from zqba.core.defaults import Selection

PARAMETERS = {
    "mobilenetv2": 3.3,
    "efficientnet-b2": 8.7,
    "resnet18": 11.1,
    "resnet50": 24.4,
    "wrn28-10": 36.4,
    "resnet101": 42.5,
    "vgg19": 137.0,
}
CLEAN = {
    "mobilenetv2": (85.08, 57.27, 45.79),
    "efficientnet-b2": (84.99, 58.70, 58.90),
    "resnet18": (94.43, 69.64, 55.85),
    "resnet50": (96.65, 78.33, 63.83),
    "wrn28-10": (89.52, 56.43, 48.11),
    "resnet101": (96.25, 78.64, 63.99),
    "vgg19": (91.63, 63.17, 55.38),
}
# By dataset and target, with a value for each surrogate.
ACROSS_NETWORKS = {
    "cifar10": {
        "mobilenetv2": (50.39, 54.22, 67.27, 69.18, 65.35, 69.91, 62.43),
        "efficientnet-b2": (53.69, 54.39, 67.28, 68.98, 65.50, 69.41, 62.88),
        "resnet18": (73.07, 74.73, 78.63, 81.17, 74.18, 81.22, 75.24),
        "resnet50": (76.22, 77.19, 81.33, 82.00, 80.26, 83.50, 78.61),
        "wrn28-10": (65.57, 67.05, 71.83, 74.98, 68.71, 74.79, 69.52),
        "resnet101": (75.33, 77.28, 79.05, 79.73, 78.66, 82.53, 76.04),
        "vgg19": (66.51, 67.42, 74.00, 75.55, 71.71, 76.43, 67.50),
    },
    "cifar100": {
        "mobilenetv2": (16.36, 22.02, 30.07, 34.72, 33.41, 33.45, 23.17),
        "efficientnet-b2": (25.82, 25.87, 32.98, 35.34, 35.43, 35.07, 28.53),
        "resnet18": (30.18, 34.20, 42.16, 45.29, 46.86, 42.31, 32.16),
        "resnet50": (38.98, 41.27, 46.84, 51.20, 54.15, 53.02, 40.91),
        "wrn28-10": (36.31, 36.24, 34.88, 36.47, 29.80, 37.38, 33.98),
        "resnet101": (39.27, 42.42, 47.13, 53.19, 54.95, 51.51, 38.23),
        "vgg19": (30.88, 31.08, 37.44, 41.13, 38.46, 39.87, 27.19),
    },
    "tiny-imagenet": {
        "mobilenetv2": (16.23, 22.46, 25.39, 26.56, 26.21, 25.09, 25.51),
        "efficientnet-b2": (37.92, 35.09, 37.13, 38.69, 37.12, 37.36, 39.57),
        "resnet18": (36.38, 36.03, 29.43, 34.35, 34.14, 32.63, 35.90),
        "resnet50": (44.49, 43.31, 38.59, 37.72, 41.60, 37.09, 43.53),
        "wrn28-10": (30.58, 30.87, 29.52, 31.92, 27.86, 32.32, 31.90),
        "resnet101": (42.73, 41.29, 38.06, 39.46, 41.62, 33.06, 42.41),
        "vgg19": (34.09, 34.83, 33.52, 36.01, 35.41, 35.54, 33.54),
    },
}
# The dataset that gave the maps, and the one that was attacked.
TRANSFERS = (
    ("cifar10", "tiny-imagenet"),
    ("cifar100", "tiny-imagenet"),
    ("tiny-imagenet", "cifar10"),
    ("tiny-imagenet", "cifar100"),
)
ACROSS_DATASETS = {
    "mobilenetv2": (27.60, 27.91, 78.00, 42.54),
    "efficientnet-b2": (40.34, 40.55, 77.12, 44.90),
    "resnet18": (38.78, 38.99, 89.39, 55.10),
    "resnet50": (47.74, 49.21, 93.04, 66.79),
    "wrn28-10": (31.61, 29.30, 81.80, 36.96),
    "resnet101": (49.51, 47.41, 92.43, 66.83),
    "vgg19": (38.37, 37.46, 86.74, 54.18),
}
# Those as a drop from the clean accuracy, in % of it. For the ResNets on Tiny ImageNet, they imply
# higher clean accuracies than Table 1 has.
DROPS_ACROSS_DATASETS = {
    "mobilenetv2": (40, 39, 8, 26),
    "efficientnet-b2": (32, 31, 9, 24),
    "resnet18": (43, 43, 5, 21),
    "resnet50": (39, 37, 4, 15),
    "wrn28-10": (34, 39, 9, 35),
    "resnet101": (35, 38, 4, 15),
    "vgg19": (31, 32, 5, 14),
}
EPSILON = {"cifar10": 8, "cifar100": 8, "tiny-imagenet": 4}
BASELINES = {
    "square": (88.47, 51.55, 44.03),
    "zoo": (94.43, 69.63, 67.78),
    "zqba": (78.63, 42.16, 29.43),
}
# From here on, each value is an accuracy with its SSIM.
MAP_KINDS = {
    "guided": ((78.63, 0.95), (42.16, 0.95), (29.43, 0.95)),
    "eigengradcam": ((90.40, 0.83), (58.50, 0.88), (43.38, 0.89)),
    "gradcam": ((90.58, 0.83), (58.61, 0.88), (43.39, 0.89)),
    "fullgrad": ((91.77, 0.86), (60.89, 0.89), (46.43, 0.94)),
}
SELECTIONS: dict[Selection, tuple[tuple[float, float], ...]] = {
    "least-similar-rmse": ((78.46, 0.95), (41.97, 0.95), (31.28, 0.95)),
    "least-similar-ssim": ((83.80, 0.95), (48.32, 0.95), (30.33, 0.95)),
    "least-similar-pearson": ((78.68, 0.95), (42.30, 0.95), (31.24, 0.95)),
    "most-similar-rmse": ((83.09, 0.95), (46.93, 0.95), (33.17, 0.95)),
    "most-similar-ssim": ((78.66, 0.95), (41.80, 0.95), (30.49, 0.95)),
    "most-similar-pearson": ((79.19, 0.95), (42.65, 0.95), (30.69, 0.95)),
    "random": ((78.63, 0.95), (42.16, 0.95), (29.43, 0.95)),
}
