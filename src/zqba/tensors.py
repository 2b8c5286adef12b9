"""The shape and range of every tensor that crosses a module's boundary."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Raster = Annotated[NDArray[np.uint8], "one 8-bit RGB image, (H, W, 3)"]
Pixels = Annotated[Tensor, "uint8 RGB, (N, 3, H, W)"]
Levels = Annotated[Tensor, "float32 pixels, or changes to them, in 8-bit levels, (N, 3, H, W)"]
Inputs = Annotated[Tensor, "float32 RGB in 0..1, (N, 3, H, W)"]
Maps = Annotated[Tensor, "float32 on any scale, (N, 3, H, W)"]
Logits = Annotated[Tensor, "float32, (N, classes)"]
PerImage = Annotated[Tensor, "one value an image, (N,)"]
Rows = Annotated[NDArray[np.int64], "positions in a batch or a set, (N,)"]

IMAGE_AXES = (1, 2, 3)
