"""An optimised pattern, shaped to the image. No model runs."""

from zqba.attacks.banks.patterns import shaped_patterns
from zqba.attacks.config import AttackConfig
from zqba.budget import Proposal
from zqba.core.images import Batch


def learned(batch: Batch, config: AttackConfig) -> Proposal:
    assert config.bank is not None
    assert config.bank.scale is not None
    # A target shrinks a large photo before it looks, so the pattern is laid on a shrunken copy.
    small = batch.at_scale(config.bank.scale)
    return Proposal(shaped_patterns(config.bank, small))
