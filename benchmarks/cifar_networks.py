"""Small CIFAR-10 networks of different designs, each from RGB in 0..1 to ten logits."""

from torch import Tensor, nn


def conv_unit(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Residual(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.branch = branch
        self.shortcut = shortcut or nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        return self.branch(features) + self.shortcut(features)


class Centre(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return (images - 0.47) / 0.25


def classifier(*layers: nn.Module, features: int) -> nn.Sequential:
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(features, 10)
    return nn.Sequential(Centre(), *layers, *head)


def resnet9() -> nn.Module:
    def block(width: int) -> nn.Module:
        return Residual(nn.Sequential(conv_unit(width, width), conv_unit(width, width)))

    return classifier(
        conv_unit(3, 32),
        *(conv_unit(32, 64), nn.MaxPool2d(2), block(64)),
        *(conv_unit(64, 128), nn.MaxPool2d(2)),
        *(conv_unit(128, 128), nn.MaxPool2d(2), block(128)),
        features=128,
    )


def vgg() -> nn.Module:
    return classifier(
        *(conv_unit(3, 32), conv_unit(32, 32), nn.MaxPool2d(2)),
        *(conv_unit(32, 96), conv_unit(96, 96), nn.MaxPool2d(2)),
        *(conv_unit(96, 128), conv_unit(128, 128), conv_unit(128, 128), nn.MaxPool2d(2)),
        *(conv_unit(128, 192), conv_unit(192, 192)),
        features=192,
    )


def resnet14() -> nn.Module:
    def block(inputs: int, outputs: int) -> nn.Module:
        stride = outputs // inputs
        branch = nn.Sequential(conv_unit(inputs, outputs, stride), conv_unit(outputs, outputs)[:2])
        shortcut = nn.Conv2d(inputs, outputs, 1, stride) if stride > 1 else None
        return nn.Sequential(Residual(branch, shortcut), nn.ReLU(inplace=True))

    widths = (32, 32, 64, 64, 128, 128, 128)
    return classifier(conv_unit(3, 32), *map(block, widths, widths[1:], strict=False), features=128)
