"""A narrow ResNet-9, after Page (2018), "How to Train Your ResNet". It learns in seconds."""

from torch import Tensor, nn


class ResNet9(nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.features = nn.Sequential(
            _convolution(3, 32),
            *(_convolution(32, 64), nn.MaxPool2d(2), _Residual(64)),
            *(_convolution(64, 128), nn.MaxPool2d(2)),
            *(_convolution(128, 128), nn.MaxPool2d(2), _Residual(128)),
            *(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        )
        self.fc = nn.Linear(128, outputs)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.fc(self.features(images))
        return logits


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(_convolution(width, width), _convolution(width, width))

    def forward(self, features: Tensor) -> Tensor:
        total: Tensor = features + self.branch(features)
        return total


def _convolution(inputs: int, outputs: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
