import math

import torch
from torch.testing import assert_close

from torchfeat.filters.gradient import differences, polar


def test_the_gradient_is_that_of_torch(device):
    image = torch.rand(2, 7, 9, device=device)
    assert_close(differences(image, inside=0.5, border=1.0), torch.gradient(image, dim=(2, 1)))


def test_a_faint_slope_on_a_bright_image_is_kept(device):
    image = (1 + 1e-4 * torch.arange(64.0, device=device)).expand(1, 64, 64)
    assert_close(differences(image, inside=0.5, border=1.0)[0], torch.full_like(image, 1e-4), atol=0, rtol=0.01)


def test_polar_is_hypot_and_atan2_all_round(device):
    angles = torch.cat([torch.linspace(0, math.tau, 10_001, dtype=torch.float64), torch.tensor([-1e-8])]).to(device)
    magnitude, turns = polar(3 * angles.cos(), 3 * angles.sin())
    assert_close(magnitude, torch.full_like(angles, 3))
    assert ((turns * math.tau - angles) / 2).sin().abs().max() < 2e-7
    assert turns.min() >= 0
    assert turns.max() <= 1
