"""WideResNet-28-10 (Zagoruyko and Komodakis, 2016), which torchvision lacks.

Its layers have the names that robustness research uses, so that published state dicts load.
"""

from torch import Tensor, nn

BLOCKS_PER_STAGE = 4


class WideResNet(nn.Module):
    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.conv1 = _convolution(3, 16)
        self.block1 = _Stage(16, 160, stride=1)
        self.block2 = _Stage(160, 320, stride=2)
        self.block3 = _Stage(320, 640, stride=2)
        self.bn1 = nn.BatchNorm2d(640)
        self.fc = nn.Linear(640, outputs)

    def forward(self, images: Tensor) -> Tensor:
        features = self.block3(self.block2(self.block1(self.conv1(images))))
        logits: Tensor = self.fc(self.bn1(features).relu_().mean(dim=(2, 3)))
        return logits


class _Stage(nn.Sequential):
    def __init__(self, narrow: int, wide: int, stride: int) -> None:
        super().__init__()
        later = (_Block(wide, wide, stride=1) for _ in range(BLOCKS_PER_STAGE - 1))
        self.layer = nn.Sequential(_Block(narrow, wide, stride), *later)


class _Block(nn.Module):
    def __init__(self, narrow: int, wide: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(narrow), _convolution(narrow, wide, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(wide), _convolution(wide, wide)
        self.convShortcut = None if narrow == wide else _convolution(narrow, wide, stride, side=1)

    def forward(self, features: Tensor) -> Tensor:
        activated = self.bn1(features).relu_()
        shortcut = features if self.convShortcut is None else self.convShortcut(activated)
        summed: Tensor = shortcut + self.conv2(self.bn2(self.conv1(activated)).relu_())
        return summed


def _convolution(inputs: int, outputs: int, stride: int = 1, side: int = 3) -> nn.Module:
    return nn.Conv2d(inputs, outputs, side, stride, padding=side // 2, bias=False)
