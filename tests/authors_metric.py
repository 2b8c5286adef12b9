"""The reference for visibility: the authors' package, called as its own examples call it."""

from functools import cache

import numpy as np
import PIL.Image
import torch


def authors_jod(clean, changed, shown=None):
    """`shown` is the height and width to resize both rasters to."""
    size = (shown or clean.shape[:2])[::-1]
    pair = [np.array(PIL.Image.fromarray(raster).resize(size)) for raster in (changed, clean)]
    return _metric().predict(*pair, dim_order="HWC")[0].item()


@cache
def _metric():
    import pycvvdp

    return pycvvdp.cvvdp(display_name="standard_fhd", quiet=True, device=torch.device("cpu"))
