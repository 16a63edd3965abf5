import math

import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage import data
from torch.testing import assert_close

from tests.kernels import with_kernels
from torchfeat import YC1C2, Chromaticity, GaussianDerivatives, Grayscale

PHOTO = torch.from_numpy(data.astronaut()[100:160, 200:250]).permute(2, 0, 1)[None] / 255.0
ORDERS = {"smoothed": (0, 0), "dx": (0, 1), "dy": (1, 0), "dxx": (0, 2), "dxy": (1, 1), "dyy": (2, 0)}


@pytest.mark.parametrize("sigma", [0.6, 1, 2.3, 20])
def test_equals_scipy_but_for_its_response_to_a_constant(device, sigma):
    image = PHOTO[0, 1].double().numpy()
    results = GaussianDerivatives(list(ORDERS), sigma, normalize=False)(PHOTO[:, 1:2].double().to(device))[0].cpu()
    for result, order in zip(results, ORDERS.values(), strict=True):
        leak = ndimage.gaussian_filter(np.ones((1, 1)), sigma, order) * (2 in order)
        expected = ndimage.gaussian_filter(image, sigma, order) - leak * ndimage.gaussian_filter(image, sigma)
        assert_close(result, torch.from_numpy(expected), atol=1e-12, rtol=0)


def test_features_are_made_of_the_derivatives_by_scale_then_channel(device):
    photo = PHOTO.to(device)
    result = GaussianDerivatives(["laplacian", "direction", "magnitude"], [1, 2], color="separate")(photo)
    dx, dy, dxx, dyy = GaussianDerivatives(["dx", "dy", "dxx", "dyy"], 2, normalize=False)(photo[:, 1:2])[0]
    expected = torch.stack([4 * (dxx + dyy), dy.atan2(dx), 2 * dx.hypot(dy)])
    assert_close(result[0].unflatten(0, (2, 3, 3))[1, 1], expected, atol=2e-5, rtol=0)


def test_normalised_responses_peak_at_a_blobs_own_scale():
    x = torch.arange(-60.0, 61)
    blob = ((x**2 + x[:, None] ** 2) / (-2 * 4**2)).exp()[None, None]
    responses = GaussianDerivatives("laplacian", [1, 2, 4, 8])(blob)[0, :, 60, 60]
    assert responses.argmin() == 2
    assert responses[2].item() == pytest.approx(-0.5, abs=1e-3)


def test_faint_slopes_survive_and_flat_images_have_none(device):
    ramp = (1 + 1e-4 * torch.arange(30.0, device=device)).expand(1, 1, 30, 30)
    assert GaussianDerivatives("dx")(ramp)[0, 0, 15, 15].item() == pytest.approx(1e-4, rel=0.01)
    flat = torch.full((1, 1, 30, 30), 0.7, device=device)
    assert not GaussianDerivatives(["dx", "dy", "dxy", "magnitude", "direction"], [1, 3])(flat).any()
    assert GaussianDerivatives("laplacian", [0.5, 4])(flat).abs().max() < 1e-6


def test_steered_features_do_not_depend_on_the_angle():
    def features_at_the_middle(angle):
        x = torch.arange(-20.0, 21, dtype=torch.float64) / 20
        u, v = math.cos(angle) * x + math.sin(angle) * x[:, None], math.cos(angle) * x[:, None] - math.sin(angle) * x
        image = torch.stack([u + 0.5 * u * v + v * v, 0.3 * u - v + u * u])[None]
        stage = GaussianDerivatives(["dx", "dy", "dxx", "dxy", "dyy"], 2, normalize=False, color="separate", steer=True)
        return stage(image)[0, :, 20, 20].view(2, 5) * torch.tensor([20, 20, 400, 400, 400])

    expected = torch.tensor([[1, 0, 0, 0.5, 2], [0.3, -1, 2, 0, 0]], dtype=torch.float64)
    for angle in (0, 0.7, 2.5, 4):
        assert_close(features_at_the_middle(angle), expected, atol=0.01, rtol=0)


def test_colour_spaces():
    r, g, b = 0.2, 0.5, 0.3
    matrix = torch.tensor([[r, g, b], [1.5 * g, -1.5 * r, 0], [b * r / (r * r + g * g), b * g / (r * r + g * g), -1]])
    assert_close(YC1C2((r, g, b))(PHOTO), torch.einsum("oc,bchw->bohw", matrix, PHOTO))
    gray = Grayscale()(PHOTO)
    assert_close(YC1C2()(gray), torch.cat([gray, 0 * gray, 0 * gray], 1))
    assert_close(Chromaticity()(PHOTO * 0.01), Chromaticity()(PHOTO))
    assert_close(Chromaticity()(PHOTO * 0), torch.full_like(PHOTO[:, :2], 1 / 3))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("border", ["reflect", "symmetric", "replicate", "circular"])
@pytest.mark.parametrize("size", [(1, 2), (23, 70)])
def test_the_kernel_agrees_with_torch(threads, border, size):
    stage = GaussianDerivatives(["smoothed", "dx", "dxy", "dyy"], [0.3, 1, 2], border=border)
    images = torch.rand(3, 1, *size)
    images[0] = 0.7
    with with_kernels(threads):
        result = stage(images)
    assert_close(result, stage(images), atol=1e-6, rtol=0)
    assert not result[0, 1].any()
