"""TorchScript and `.pt2` files, and what the wrapper of an exported model passes on."""

import json
import subprocess
import sys
import zipfile

import pytest
import torch
import torchscript
import transformers
from support import TinyNet, as_inputs, export_onnx, with_weights_of
from torch import nn

import zqba
from zqba import InputError
from zqba.models.runtime import Runtime
from zqba.models.sources import load_model
from zqba.models.target import Target

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit")
EXAMPLE = torch.linspace(0, 1, 4 * 3 * 24 * 24).view(4, 3, 24, 24)


class Shifted(nn.Module):
    """Its constant is no parameter, so `.to()` would leave it behind."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 2)

    def forward(self, images):
        return self.head(images.mean((2, 3)) + torch.ones(3, device=images.device))


class TwoOutputs(nn.Module):
    def __init__(self, as_dict):
        super().__init__()
        self.as_dict = as_dict

    def forward(self, images):
        features, scores = images.flatten(1)[:, :7], images.mean((2, 3))
        return {"features": features, "scores": scores} if self.as_dict else (features, scores)


def save_pt2(network, path, *args, **kwargs):
    torch.export.save(torch.export.export(network, args, kwargs), path)
    return path


@pytest.mark.parametrize("name", ["m.pt", "m.pth", "m.ts", "m.torchscript"])
@pytest.mark.parametrize("traced", [True, False])
def test_torchscript_gives_torchs_scores(net, data, tmp_path, name, traced):
    training = with_weights_of(net, TinyNet()).train()
    (torchscript.trace(net, EXAMPLE) if traced else torchscript.script(training)).save(
        tmp_path / name
    )
    scores = Target(tmp_path / name, data[0][0], Runtime()).logits_of(data[0][:6])
    torch.testing.assert_close(scores, net(as_inputs(data[0][:6])))


def test_torchscript_traced_in_train_mode_is_refused(tmp_path):
    torchscript.trace(TinyNet(), EXAMPLE, check_trace=False).save(tmp_path / "m.pt")
    with pytest.raises(InputError, match="train mode"):
        load_model(tmp_path / "m.pt")


def test_torchscript_brings_the_metadata_of_a_yolo_classifier(net, tmp_path):
    config = {"task": "classify", "imgsz": [24, 24], "names": {0: "a", 1: "b", 2: "c"}}
    path = tmp_path / "m.torchscript"
    torchscript.trace(net, EXAMPLE).save(path, _extra_files={"config.txt": json.dumps(config)})
    model = load_model(path)
    assert (model.classes, model.preprocessing) == (("a", "b", "c"), zqba.Preprocessing(24, 24))


@pytest.mark.parametrize("name", ["m.pt", "m.torchscript", "m.pt2"])
def test_a_pickled_model_is_never_unpickled(tmp_path, name):
    class LeavesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save(LeavesAFile(), tmp_path / name)
    with pytest.raises(InputError):
        load_model(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_pt2_takes_its_images_by_keyword_beside_a_fixed_flag(tmp_path):
    class Keywords(nn.Module):
        def forward(self, *, double, pixels):
            return pixels.mean((2, 3)) * (2 if double else 1)

    path = save_pt2(Keywords(), tmp_path / "m.pt2", double=True, pixels=EXAMPLE)
    torch.testing.assert_close(load_model(path).network(EXAMPLE[:3]), EXAMPLE[:3].mean((2, 3)) * 2)


def test_pt2_with_a_transformers_output_loads_in_a_new_process(tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1])
    network = transformers.ResNetForImageClassification(config).eval()
    path = save_pt2(network, tmp_path / "m.pt2", pixel_values=EXAMPLE)
    script = (
        "import sys, torch; from zqba.models.sources import load_model\n"
        "print(load_model(sys.argv[1]).network(torch.ones(5, 3, 24, 24)).logits.tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, path])
    expected = network(torch.ones(5, 3, 24, 24)).logits
    torch.testing.assert_close(torch.tensor(json.loads(printed)), expected)


@pytest.mark.parametrize("move_first", [True, False])
def test_pt2_and_its_constants_follow_the_images_to_their_device(tmp_path, move_first):
    network = load_model(save_pt2(Shifted(), tmp_path / "m.pt2", EXAMPLE)).network
    if move_first:
        assert all(weight.is_meta for weight in network.to("meta").parameters())
    assert network(EXAMPLE.to("meta")).is_meta
    assert network(EXAMPLE).is_cpu


def test_pt2_from_a_gpu_runs_on_the_cpu(tmp_path):
    network, on_gpu = Shifted(), tmp_path / "gpu.pt2"
    cpu, gpu = b'{"type": "cpu", "index": null}', b'{"type": "cuda", "index": 5}'
    with (
        zipfile.ZipFile(save_pt2(network, tmp_path / "cpu.pt2", EXAMPLE)) as source,
        zipfile.ZipFile(on_gpu, "w") as copy,
    ):
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(cpu, gpu))
    assert gpu in on_gpu.read_bytes()
    torch.testing.assert_close(load_model(on_gpu).network(EXAMPLE), network(EXAMPLE))


@pytest.mark.parametrize("as_dict", [True, False])
@pytest.mark.parametrize("batch", [1, 4])
def test_every_output_is_passed_on_without_the_padding(tmp_path, as_dict, batch):
    network, images = TwoOutputs(as_dict), torch.rand(6, 3, 24, 24)
    path = save_pt2(network, tmp_path / "m.pt2", EXAMPLE[:batch])
    torch.testing.assert_close(load_model(path).network(images), network(images))


def test_an_export_with_one_input_channel_takes_grey(tmp_path):
    network = nn.Sequential(nn.Flatten(), nn.Linear(24 * 24, 2)).eval()
    grey = EXAMPLE[:, :1].contiguous()
    for path in (
        save_pt2(network, tmp_path / "m.pt2", grey),
        export_onnx(network, tmp_path / "nhwc.onnx", grey.view(4, 24, 24, 1)),
    ):
        model = load_model(path)
        assert model.channels == "grey"
        torch.testing.assert_close(model.network(grey), network(grey))


@pytest.mark.parametrize("name", ["m.pt", "m.pt2"])
def test_the_digest_follows_the_code_in_a_file(tmp_path, name):
    digests = []
    for last in (nn.ReLU(), nn.Tanh()):
        network = nn.Sequential(nn.Flatten(), last)
        if name == "m.pt":
            torchscript.trace(network, EXAMPLE).save(tmp_path / name)
        else:
            save_pt2(network, tmp_path / name, EXAMPLE)
        digests += [load_model(tmp_path / name).source_digest for _ in range(2)]
    assert digests[0] == digests[1] != digests[2]


def test_the_digest_follows_a_python_file_and_what_it_imports(tmp_path):
    files = {
        "model.py": "from own_layers import top\ndef build():\n    return top.forward\n",
        "own_layers/top.py": "from .scale import SCALE\nforward = lambda x: SCALE * x\n",
        "own_layers/scale.py": "SCALE = 1\n",
        "unused.py": "",
    }
    (tmp_path / "own_layers").mkdir()
    for name, source in files.items():
        (tmp_path / name).write_text(source)
    digests = [load_model(f"{tmp_path}/model.py:build").source_digest]
    for name, source in files.items():
        (tmp_path / name).write_text(f"{source}EDITED = True\n")
        digests.append(load_model(f"{tmp_path}/model.py:build").source_digest)
    assert len(set(digests)) == 4
    assert digests[-1] == digests[-2]


@pytest.mark.parametrize(
    ("name", "loader"),
    [("m.pt2", "torch.export.load"), ("m.pt", "torch.jit._serialization.load")],
)
@pytest.mark.parametrize("allocate", [bytearray, torch.empty])
def test_a_lack_of_memory_is_not_called_damage(tmp_path, monkeypatch, name, loader, allocate):
    torchscript.script(nn.Flatten()).save(tmp_path / name)
    monkeypatch.setattr(loader, lambda *_: allocate(2**60))
    with pytest.raises(MemoryError, match="while loading") as refusal:
        load_model(tmp_path / name)
    assert "damaged" not in str(refusal.value)
