import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
import torchvision
from torch.testing import assert_close

import torchfeat
from torchfeat import Backbone


@pytest.fixture(scope="module")
def network():
    return torchvision.models.resnet18().eval()


@pytest.mark.parametrize("name", ["weights.pth", "weights.safetensors"])
def test_it_is_the_network_on_normalised_images_and_its_file_needs_no_other(device, network, tmp_path, name):
    (torch.save if name.endswith("pth") else safetensors.torch.save_file)(network.state_dict(), tmp_path / name)
    torchfeat.save(Backbone(weights=tmp_path / name), tmp_path / "model")
    (tmp_path / name).unlink()
    backbone, images = torchfeat.load(tmp_path / "model", device).clone().train(), torch.rand(2, 1, 40, 56)
    normalize = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    second = torch.nn.Sequential(*list(network.children())[:6])(normalize(images.expand(-1, 3, -1, -1)))
    expected = torch.cat([second, F.interpolate(network.layer3(second), (5, 7), mode="bilinear")], 1)
    assert_close(backbone(images.to(device)).cpu(), expected, atol=1e-4 if device.type == "cpu" else 0.05, rtol=0)
    assert (backbone.out_channels, backbone.stride, backbone.offset) == (384, 8, 0)
    assert not any("layer4" in key for key in backbone.state_dict())


def test_named_weights_come_from_torchvision(network, monkeypatch):
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", lambda *_, **__: network.state_dict())
    assert Backbone(layers="conv1").network.conv1.weight.equal(network.conv1.weight)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "layer", "channels", "stride"),
    [("vit_b_32", "encoder.layers.encoder_layer_0", 768, 32), ("swin_t", "features.1", 96, 4)],
)
def test_transformers_give_maps_too(name, layer, channels, stride):
    backbone = Backbone(name, layer, weights=None)
    assert backbone(torch.rand(1, 3, 224, 224)).shape == (1, channels, 224 // stride, 224 // stride)
    assert (backbone.stride, backbone.offset) == (stride, (stride - 1) / 2)


def test_mistakes_are_named(tmp_path):
    torch.save({"conv1.weight": torch.ones(1)}, tmp_path / "other.pth")
    (tmp_path / "cut.pth").write_bytes((tmp_path / "other.pth").read_bytes()[:99])
    small = {"name": "squeezenet1_1", "layers": "features.1"}
    for options, message in [
        ({"name": "resnet"}, "classifier of torchvision"),
        ({"name": "squeezenet1_1"}, r"such as features, features\.0"),
        ({**small, "weights": "V9"}, "IMAGENET1K_V1.*no file V9"),
        ({**small, "weights": tmp_path / "other.pth"}, "lacks features.0.weight"),
        ({**small, "weights": tmp_path / "cut.pth"}, "truncated"),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            Backbone(**options)
