"""Banks of maps: the kinds there are, how each is made, and how a bank is stored.

This file stays free of heavy imports, so that the command can list the kinds at once.
"""

import pkgutil
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from zqba.attacks.banks.saliency import Saliency


@dataclass(frozen=True)
class MapKind:
    summary: str
    function: str | None  # "module:name" in this package, for a kind with one map an image.
    tolerates_bfloat16: bool = False  # Whether such maps correlate with fp32's at 0.98 or more.

    def load(self) -> Saliency:
        saliency: Saliency = pkgutil.resolve_name(f"{__name__}.{self.function}")
        return saliency


MAP_KINDS = {
    "guided": MapKind("Guided backpropagation, as in the paper", "guided:guided_maps", True),
    "gradient": MapKind("The plain gradient of the top logit", "gradient:gradient_maps"),
    "gradcam": MapKind("Grad-CAM at the last convolutional stage", "cams:gradcam_maps"),
    "eigengradcam": MapKind("EigenGradCAM at the same stage", "cams:eigengradcam_maps"),
    "fullgrad": MapKind("FullGrad, over every layer with a bias", "cams:fullgrad_maps"),
    "learned": MapKind("Patterns optimised to flip the surrogates: far stronger", None, True),
}
