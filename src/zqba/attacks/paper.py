"""ZQBA: Zero Query Black-box Adversarial Attack. Adds the map of an image of another class."""

from zqba.attacks.config import AttackConfig
from zqba.attacks.selection import select_maps
from zqba.budget import Proposal
from zqba.core.images import Batch, resize
from zqba.core.tensors import IMAGE_AXES, Maps, Pixels

MAP_DEVIATION = 0.1  # What the paper standardises its maps to, where pixels span 0..1.


def zqba(batch: Batch, config: AttackConfig) -> Proposal:
    """Proposes `x + weight * map`, with the map centred on 0. The budget may lower the weight."""
    centred = _centre(resize(_chosen_maps(batch, config), batch.size))
    return Proposal(centred, max_strength=config.weight * MAP_DEVIATION * 255)


def zqba_released(batch: Batch, config: AttackConfig) -> Pixels:
    """Computes what the authors' release does, which brightens dark areas and ignores SSIM."""
    centred = _centre(_chosen_maps(batch, config))
    deviation = centred.std(IMAGE_AXES, correction=0, keepdim=True)
    standardised = centred / (deviation + 1e-5) * MAP_DEVIATION + 0.5
    eight_bit = (standardised.clamp(0, 1) * 255).floor()
    blend = batch.pixels + config.weight * resize(eight_bit, batch.size).clamp(0, 255)
    brightest = blend.amax(IMAGE_AXES, keepdim=True).clamp(min=1e-6)
    return (blend / brightest * 255).round().byte()


def _chosen_maps(batch: Batch, config: AttackConfig) -> Maps:
    assert config.bank is not None
    return config.bank.maps[select_maps(batch, config)].float()


def _centre(maps: Maps) -> Maps:
    return maps - maps.mean(IMAGE_AXES, keepdim=True)
