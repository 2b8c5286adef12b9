"""A vision transformer whose features come from its patches too, and from an earlier layer."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

MIDDLE_BLOCK = 7  # Of twelve.


class TokenFeatures(nn.Module):
    """Gives the scores of a timm transformer as they were, but from a wider vector of features.

    The class token dwells on a few patches, and on quirks of the last layers. A head that also
    reads the mean of all patches, late and midway, leads to changes that reach a chosen class on
    other networks more often.
    """

    def __init__(self, transformer: Any) -> None:
        super().__init__()
        self.transformer = transformer
        self.head: nn.Module = nn.Identity()
        if isinstance(own := transformer.head, nn.Linear):
            self.head = nn.Linear(3 * own.in_features, own.out_features, device="meta")
            self.head.weight = nn.Parameter(F.pad(own.weight, (0, 2 * own.in_features)))
            self.head.bias = own.bias

    def forward(self, images: Tensor) -> Tensor:
        tokens, (middle,) = self.transformer.forward_intermediates(
            images, indices=[MIDDLE_BLOCK], norm=True, output_fmt="NLC"
        )
        features = torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1), middle.mean(dim=1)], dim=1)
        scores: Tensor = self.head(features)
        return scores
