import math

import pytest
import torch
from kornia.filters import canny
from skimage import data
from torch.testing import assert_close

import torchfeat
from tests.kernels import with_kernels
from torchfeat import EdgeMap
from torchfeat.filters.edges import _follow


def photograph(name):
    return torch.from_numpy(getattr(data, name)()[:150, 100:301]).view(150, 201, -1).permute(2, 0, 1)[None]


@pytest.mark.parametrize(("name", "sigma", "low", "high"), [("astronaut", 1, 0.1, 0.2), ("coins", 2.5, 0.05, 0.25)])
def test_equals_kornias_canny(device, name, sigma, low, high):
    image = photograph(name).to(device).double() / 255
    expected = canny(image, low, high, 2 * math.ceil(3 * sigma) - 1, (sigma, sigma))[1]
    assert expected.sum() > 500
    assert EdgeMap(sigma, low, high)(image).equal(expected)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_weak_ridge_is_followed_however_long_it_is(threads):
    ridges = torch.rand(3, 60, 70) * (torch.rand(3, 60, 70) < 0.4)
    ridges[0] = 0
    ridges[0, ::2], ridges[0, 1::4, -1], ridges[0, 3::4, 0], ridges[0, 0, 0] = 0.5, 0.5, 0.5, 1
    expected = _follow(ridges, low=0.1, high=0.97)
    assert expected[0].bool().equal(ridges[0] > 0)
    assert 0 < expected[1].sum() < (ridges[1] > 0.1).sum()
    with with_kernels(threads):
        assert _follow(ridges, low=0.1, high=0.97).equal(expected)


@pytest.mark.slow
def test_the_compiled_form_finds_the_same_edges(device):
    for image in (photograph("coins").to(device), torch.rand(2, 1, 1, 9, device=device)):
        with torchfeat.fusion("on"):
            result = EdgeMap()(image)
        assert (result != EdgeMap()(image)).float().mean() < 1e-3


@pytest.mark.parametrize("sigma", [1, 3])
@pytest.mark.parametrize("place", [20.0, 20.25, 20.5])
def test_a_soft_edge_has_mass_one_at_its_place_between_pixels(device, sigma, place):
    x = torch.arange(41.0, device=device)
    step = (x - place + 0.5).clamp(0, 1).expand(1, 1, 9, -1)
    profile = EdgeMap(sigma, soft=True)(step)[0, 0, 4]
    assert_close(profile.sum().item(), 1.0, atol=0.06, rtol=0)
    assert_close(((profile * x).sum() / profile.sum()).item(), place, atol=0.06, rtol=0)


def test_soft_edges_lie_on_hard_ones_and_follow_a_turn(device):
    image = photograph("camera").to(device)
    soft, hard = EdgeMap(soft=True)(image), EdgeMap(high=0.1)(image)
    assert 0 <= soft.min() < 0.9 < soft.max() <= 1
    assert torchfeat.DistanceTransform()(hard)[soft > 0.5].le(1).float().mean() > 0.99
    assert_close(EdgeMap(soft=True)(image.rot90(1, (2, 3))), soft.rot90(1, (2, 3)), atol=2e-3, rtol=0)


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("size", [(1, 1), (2, 30), (20, 20)])
def test_a_flat_image_has_no_edges(device, soft, size):
    assert not EdgeMap(soft=soft)(torch.full((2, 3, *size), 0.7, device=device)).any()
    assert not EdgeMap(low=1e-5, high=1e-4, soft=soft)(torch.full((2, 3, *size), 0.7, device=device)).any()


def test_thresholds_are_checked():
    with pytest.raises(ValueError, match=r"high must be a number of 0\.3 or more"):
        EdgeMap(low=0.3)
    with pytest.raises(ValueError, match="raise high"):
        EdgeMap(low=0.2, soft=True)
