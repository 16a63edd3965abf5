import math

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data, filters
from torch.testing import assert_close

from torchfeat import FilterBank
from torchfeat.filters import correlation
from torchfeat.functional import gabor_kernels

SCIPY = {"reflect": "mirror", "symmetric": "reflect", "replicate": "nearest", "circular": "wrap", "zeros": "constant"}
NUMPY = {"replicate": "edge", "circular": "wrap", "zeros": "constant"}
GRAVEL = torch.from_numpy(data.gravel()[:65, :65])[None, None]

sides = st.tuples(st.integers(1, 30), st.integers(1, 30))


def by_definition(image, kernel, border):
    margins = [(side // 2, (side - 1) // 2) for side in kernel.shape]
    padded = np.pad(image, margins, NUMPY.get(border, border))
    return (np.lib.stride_tricks.sliding_window_view(padded, kernel.shape) * kernel).sum((2, 3))


@pytest.mark.parametrize("method", ["direct", "separable", "fft"])
@pytest.mark.parametrize("border", SCIPY)
@given(sides, st.tuples(st.integers(1, 8), st.integers(1, 8)), st.integers(1, 3), st.integers(1, 4), st.booleans())
def test_every_method_gives_the_definition(device, monkeypatch, method, border, size, extent, count, step, gradient):
    monkeypatch.setattr(correlation, "_TILE", 9)
    images = torch.rand(2, 2, *size, dtype=torch.float64)
    kernels = torch.randn(count, extent[0], 1, dtype=torch.float64) * torch.randn(count, 1, extent[1])
    bank = FilterBank(kernels, color="separate", step=step, border=border, method=method).to(device)
    expected = [by_definition(plane, k, border) for plane in images.flatten(0, 1).numpy() for k in kernels.numpy()]
    expected = torch.from_numpy(np.stack(expected)).view(2, -1, *size)[..., ::step, ::step]
    assert_close(bank(images.to(device).requires_grad_(gradient)).cpu(), expected)


@pytest.mark.parametrize("extent", [(3, 3), (4, 6), (31, 20)])
def test_equals_opencv_and_scipy(extent):
    kernel, image = torch.randn(extent) / extent[0], GRAVEL[0, 0].numpy() / np.float32(255)
    assert np.abs(FilterBank(kernel[None])(GRAVEL).numpy() - cv2.filter2D(image, -1, kernel.numpy())).max() < 1e-5
    for border, mode in SCIPY.items():
        expected = ndimage.correlate(image, kernel.numpy(), mode=mode)
        assert np.abs(FilterBank(kernel[None], border=border)(GRAVEL).numpy() - expected).max() < 1e-5


def test_the_method_follows_the_size():
    assert correlation.fastest_method(8, 3, 3, 1, separable=False) == "direct"
    assert correlation.fastest_method(2, 15, 15, 1, separable=True) == "separable"
    assert correlation.fastest_method(48, 49, 49, 1, separable=True) == "fft"
    with pytest.raises(ValueError, match="rank one"):
        FilterBank(torch.eye(3)[None], method="separable")


@pytest.mark.parametrize("start", [torch.ones(1, 9, 9), torch.eye(21)[None]])
def test_changed_kernels_take_effect(start):
    trained, fixed = FilterBank(start, trainable=True), FilterBank(start)
    with torch.no_grad():
        fixed(GRAVEL), trained(GRAVEL)
        trained.weight.data.normal_()
        fixed.load_state_dict(trained.state_dict())
        expected = FilterBank(trained.weight, method="direct")(GRAVEL)
        assert_close([fixed(GRAVEL), trained(GRAVEL)], [expected] * 2, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("name", "count"), [("lm", 48), ("schmid", 13), ("rfs", 38), ("mr8", 8), ("gabor", 24)])
def test_presets_ignore_brightness(name, count):
    bank = FilterBank.preset(name)
    responses = bank(GRAVEL / 510)
    assert responses.shape[1] == bank.out_channels == count
    assert responses.flatten(2).std(2).min() > 1e-4
    assert_close(bank(GRAVEL / 510 + 0.5), responses, atol=1e-6, rtol=0)


@pytest.mark.parametrize("name", ["schmid", "mr8"])
def test_invariant_banks_turn_with_the_image(name):
    bank = FilterBank(name)
    assert_close(bank(GRAVEL.rot90(1, (2, 3))), bank(GRAVEL).rot90(1, (2, 3)), atol=1e-6, rtol=0)


def test_the_root_set_holds_derivatives_of_long_gaussians():
    impulse = np.pad([[1.0]], 24)
    for index, sigma, order in [(6, (2, 6), (1, 0)), (9, (6, 2), (0, 1)), (24, (2, 6), (2, 0))]:
        expected = ndimage.gaussian_filter(impulse, sigma, order, mode="constant", radius=24)
        expected = (expected - expected.mean()) / np.abs(expected - expected.mean()).sum()
        assert np.abs(np.abs(FilterBank("rfs").weight[index].numpy()) - np.abs(expected)).max() < 1e-7


def test_gabor_energy_is_scikit_images_and_ignores_phase():
    even, odd = gabor_kernels(8, 6)[2:4].numpy()
    theirs = filters.gabor_kernel(1 / 8, math.pi / 6)
    trim = (len(even) - len(theirs)) // 2
    assert np.abs((even + 1j * odd)[trim:-trim, trim:-trim] - theirs).max() < 0.01 * np.abs(theirs).max()
    grating = (torch.arange(100) * math.tau / 6).sin().expand(1, 1, 100, 100)
    energies = FilterBank("gabor")(grating)[0, :, 30:70, 30:70]
    assert_close(energies[6], torch.full((40, 40), 0.5), atol=1e-3, rtol=0)
    assert energies.mean((1, 2)).argmax() == 6


def test_textons_follow_webers_law_at_any_contrast():
    image = GRAVEL.double() / 255
    plain = FilterBank("mr8")((image - image.mean()) / image.std(correction=0))
    length = plain.norm(dim=1, keepdim=True)
    result = FilterBank("mr8", standardize=True, contrast=0.03)(image * 0.3 + 0.2)
    assert_close(result, plain * (length / 0.03).log1p() / length, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kernels": "ml"}, "'lm'"),
        ({"kernels": torch.ones(3, 3)}, r"kernel\[None\]"),
        ({"kernels": torch.full((1, 3, 3), torch.nan)}, "finite"),
        ({"kernels": "schmid", "response": "energy"}, "pairs"),
        ({"kernels": "schmid", "groups": [6, 6]}, "13 responses"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        FilterBank(**arguments)
