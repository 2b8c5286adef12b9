"""Plain gradients (Simonyan et al., 2014)."""

from collections.abc import Mapping

from zqba.core.tensors import Inputs, Maps
from zqba.models.rewrites import Rewrite
from zqba.models.surrogates.surrogate import Surrogate


def gradient_maps(
    surrogate: Surrogate, inputs: Inputs, rewrites: Mapping[str, Rewrite] | None = None
) -> Maps:
    """Returns the gradient of each image's top logit with respect to its pixels."""
    inputs = inputs.detach().requires_grad_()
    top_logits = surrogate.logits(inputs, rewrites).max(dim=1).values
    return surrogate.gradient(top_logits, inputs)
