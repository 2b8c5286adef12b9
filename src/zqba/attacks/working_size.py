"""The size at which `refined` works on a photo.

Photos of one size are steered together. Real ones have hundreds of sizes, and on a GPU each then
takes as long as a whole batch. So there they are shrunk to one of a few shapes. The direction that
is found is stretched back, and the budget is fitted on the photo itself.
"""

import math

from zqba.attacks.config import AttackConfig
from zqba.core.images import Size

# Neighbouring aspect ratios differ by this factor, so 4:3 and 16:9 stay as they are, and no photo
# is stretched by much over 5%. The surrogates' random views zoom by more than that.
ASPECT_STEP = (4 / 3) ** (1 / 3)


def scale_of(config: AttackConfig) -> int:
    """Returns the short side beyond which the surrogates see no more detail."""
    return max(surrogate.scale for surrogate in config.surrogates)


def stand_in_size(size: Size, config: AttackConfig) -> Size:
    """Returns the size of a copy that can take the photo's place, or else the photo's own."""
    scale = scale_of(config)
    if config.device.type == "cpu" or min(size) < scale or _needs_own_size(config):
        return size
    return common_size(size, scale)


def common_size(size: Size, short_side: int) -> Size:
    steps = round(math.log(max(size) / min(size), ASPECT_STEP))
    long_side = int(short_side * ASPECT_STEP**steps + 1e-6)  # Down, as `scaled_size` rounds.
    return (short_side, long_side) if size[0] < size[1] else (long_side, short_side)


def _needs_own_size(config: AttackConfig) -> bool:
    """Defences and JOD act on a file's own pixels, as does a model that does not resize them."""
    framings = [surrogate.model.preprocessing for surrogate in config.surrogates]
    is_framed_alike = all(
        each.resize and (each.crop or isinstance(each.resize, tuple)) for each in framings
    )
    return bool(config.defences) or config.budget.min_jod is not None or not is_framed_alike
