"""The table that decides which module loads a model."""

import sys
from types import SimpleNamespace

import pytest
import torch
import torchscript
from safetensors.torch import save_file
from support import TinyNet

import zqba
from zqba import InputError
from zqba.models import sources


@pytest.fixture
def hub(monkeypatch):
    """A new source, which records the calls to its `load`."""
    calls = []

    def load(name, settings):
        calls.append((name, settings))
        return zqba.Model(TinyNet())

    module = SimpleNamespace(load=load, OWN_SETTINGS=("revision",))
    monkeypatch.setitem(sys.modules, f"{sources.__name__}.hub", module)
    monkeypatch.setitem(sources.SOURCES, "hub:*", "hub")
    return calls


def test_a_new_source_gets_its_own_settings_and_those_of_every_model(hub, net, tmp_path):
    save_file(net.state_dict(), weights := tmp_path / "w.safetensors")
    model = sources.load_model(f"hub:tiny,revision=2,size=24,weights={weights}")
    ((name, settings),) = hub
    assert (name, settings["revision"]) == ("hub:tiny", "2")
    assert (model.name, model.preprocessing.resize) == ("hub:tiny", 24)
    assert torch.equal(model.network.head.weight, net.head.weight)


@pytest.mark.parametrize(
    ("setting", "message"), [("revison=2", "It has size, .*revision"), ("rate=3", "for a server")]
)
def test_a_wrong_setting_is_refused_before_the_model_loads(hub, setting, message):
    with pytest.raises(InputError, match=message):
        sources.load_model(f"hub:tiny,{setting}")
    assert not hub


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_torchscript_is_recognised_by_its_contents_unless_it_is_named_safetensors(tmp_path):
    for name in ("m.jit", "m.safetensors"):
        torchscript.script(torch.nn.Flatten()).save(tmp_path / name)
    assert sources.load_model(tmp_path / "m.jit").network(torch.ones(1, 2, 2)).shape == (1, 4)
    with pytest.raises(InputError, match="not a checkpoint"):
        sources.load_model(tmp_path / "m.safetensors")
