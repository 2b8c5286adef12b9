import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn
from torchvision import models

from zqba import InputError
from zqba.app.paper.published import PARAMETERS
from zqba.app.paper.tables import counted_parameters
from zqba.models.networks import NETWORKS, PAPER_NETWORKS, network_named
from zqba.models.networks.imagenet_weights import copy_features
from zqba.models.networks.spec import NetworkSpec
from zqba.models.sources import load_model


@pytest.mark.parametrize("network", PAPER_NETWORKS)
def test_parameter_counts_are_the_papers(network):
    # The paper rounds some counts and truncates others.
    assert counted_parameters(network) == pytest.approx(PARAMETERS[network] + 0.025, abs=0.075)


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("side", [32, 64])
def test_every_network_classifies_both_sizes(network, side):
    with torch.device("meta"):
        built = NetworkSpec.for_images(network, 7, side).build().eval()
        assert built(torch.empty(2, 3, side, side)).shape == (2, 7)
    if NETWORKS[network].has_small_stem:
        assert built.conv1.kernel_size == ((3, 3) if side == 32 else (7, 7))
        assert isinstance(built.maxpool, nn.Identity) == (side == 32)


@pytest.mark.parametrize("network", ["mobilenetv2", "efficientnet-b2", "resnet50"])
def test_timms_weights_give_the_same_features_in_our_network(network):
    torch.manual_seed(0)
    theirs = timm.create_model(NETWORKS[network].imagenet, num_classes=7)
    for norm in (each for each in theirs.modules() if isinstance(each, nn.BatchNorm2d)):
        nn.init.uniform_(norm.weight, 0.5, 1.5)
        norm.momentum = 1
    inputs = torch.randn(1, 3, 224, 224)
    theirs(inputs)  # Fitting statistics keep the features from dying away.
    with torch.device("meta"):
        ours = NetworkSpec(network, 7).build()
    copy_features(theirs, ours.to_empty(device="cpu"))
    list(ours.modules())[-1].load_state_dict(theirs.get_classifier().state_dict())
    with torch.no_grad():
        torch.testing.assert_close(ours.eval()(inputs), theirs.eval()(inputs), atol=1e-5, rtol=1e-3)


def test_a_small_stem_responds_as_the_usual_one_does_to_an_enlarged_image():
    theirs, ours = timm.create_model("resnet18"), NetworkSpec("resnet18", 7, True).build()
    copy_features(theirs, ours)
    image = torch.randn(1, 3, 3, 3)
    enlarged = nn.functional.interpolate(image, 7, mode="bilinear", align_corners=True)
    expected = torch.conv2d(enlarged, theirs.conv1.weight)
    torch.testing.assert_close(torch.conv2d(image, ours.conv1.weight), expected)


def test_names_are_found_however_they_are_spelled():
    spellings = "mobilenet_v2", "EfficientNetB2", "WideResNet28-10"
    assert list(map(network_named, spellings)) == ["mobilenetv2", "efficientnet-b2", "wrn28-10"]


@pytest.fixture(scope="module")
def cifar_resnet():
    network = models.resnet18(num_classes=10)
    network.conv1, network.maxpool = nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.Identity()
    return network.eval()


@pytest.mark.parametrize(
    ("file", "save"),
    [
        ("plain.pth", torch.save),
        ("plain.safetensors", save_file),
        ("nested.pth.tar", lambda w, path: torch.save({"epoch": 3, "state_dict": w}, path)),
        ("parallel.pt", lambda w, path: torch.save({f"module.{k}": w[k] for k in w}, path)),
    ],
)
def test_a_state_dict_loads_with_its_network_named(tmp_path, cifar_resnet, file, save):
    save(cifar_resnet.state_dict(), tmp_path / file)
    inputs = torch.rand(2, 3, 32, 32)
    loaded = load_model(f"resnet18:{tmp_path / file}")
    assert torch.equal(loaded.network(inputs), cifar_resnet(inputs))
    with pytest.raises(InputError, match="NETWORK:"):
        load_model(tmp_path / file)


@pytest.mark.parametrize("key", ["layer2.0.bn1.running_var", "fc.weight"])
def test_a_missing_key_is_named(tmp_path, cifar_resnet, key):
    weights = {name: w for name, w in cifar_resnet.state_dict().items() if name != key}
    torch.save(weights, tmp_path / "w.pt")
    with pytest.raises(InputError, match=f"lack {key}"):
        load_model(f"resnet18:{tmp_path / 'w.pt'}")


def test_pickled_code_is_not_run(tmp_path):
    class LeavesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"state_dict": LeavesAFile()}, tmp_path / "w.pt")
    with pytest.raises(InputError, match="Python objects"):
        load_model(f"resnet18:{tmp_path / 'w.pt'}")
    assert not (tmp_path / "ran").exists()
