"""An optimised pattern, shaped to the image. No model runs."""

from zqba.attacks.kit import Kit
from zqba.banks.patterns import lay_patterns
from zqba.budget import Proposal
from zqba.images import Batch
from zqba.shaping import shaping


def learned(batch: Batch, kit: Kit) -> Proposal:
    assert kit.bank is not None
    assert kit.bank.scale is not None
    # A target shrinks a large photo before it looks, so the pattern is laid on a shrunken copy.
    small = batch.at_scale(kit.bank.scale)
    return Proposal(shaping(small.pixels) * lay_patterns(kit.bank, small))
