import selectors
import socket

from huggingface_hub import constants

import zqba


def test_a_mirrors_endless_timeout_is_one_that_the_system_can_wait_for(monkeypatch, data):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    during = []

    def network(images):
        during.append(constants.HF_HUB_ETAG_TIMEOUT)
        return images.mean((2, 3))

    zqba.check(data[0][:4], network)
    assert constants.HF_HUB_ETAG_TIMEOUT == 1_500_000_000
    near, far = socket.socketpair()
    with near, far, selectors.DefaultSelector() as selector:
        selector.register(near, selectors.EVENT_WRITE)
        assert selector.select(max(during))
