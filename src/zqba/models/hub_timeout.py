"""Keeping Hugging Face's client usable where a mirror asks for an endless timeout.

Mirrors have users set HF_HUB_ETAG_TIMEOUT to decades. The client hands that to the system, which
takes at most 24 days, so a download fails whenever a connection is not ready at once.
"""

from contextlib import ExitStack

from huggingface_hub import constants

from zqba.models.torch_flags import SharedSetting, set_until

LONGEST_TIMEOUT = 86_400  # In seconds.


def _cap_timeouts(undo: ExitStack) -> None:
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        set_until(constants, name, min(getattr(constants, name), LONGEST_TIMEOUT), undo)


usable_hub_timeouts = SharedSetting(_cap_timeouts)
