import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline
from torch.testing import assert_close

from tests.memory import largest_tensor
from torchfeat import PCA, Flatten, ParametricEigenspace, Pipeline


def views(labels, turns, light=0.0):
    """Return smooth functions of an angle in degrees and of a second parameter, which differ by object."""
    phases = turns.deg2rad()[:, None] * torch.tensor([1, 1, 2, 2]) + torch.tensor([0, 1.5, 0.4, 2]) + labels[:, None]
    light = torch.as_tensor(light).expand(len(turns))[:, None]
    return torch.cat([phases.cos() * (1 + light / 5), light, 2 * labels[:, None]], 1)


@given(st.lists(st.integers(-50, 50), min_size=3, max_size=12, unique=True))
def test_a_manifold_over_one_parameter_is_the_natural_cubic_spline(device, knots):
    x, poses = torch.randn(len(knots), 3).double(), torch.tensor(knots).double()
    model = ParametricEigenspace(Flatten()).fit(x.to(device), poses=poses)
    between = torch.linspace(min(knots), max(knots), 50).double()
    expected = CubicSpline(sorted(knots), x[poses.argsort()], bc_type="natural")(between)
    assert_close(model.manifold(between[:, None].to(device))[0].cpu(), torch.from_numpy(expected), atol=1e-5, rtol=0)


def test_a_manifold_over_an_angle_is_nearly_the_periodic_spline(device):
    turns, between = torch.arange(0.0, 361, 15).double(), torch.linspace(-100, 500, 99).double()
    x = views(torch.zeros(24), turns[:-1])
    model = ParametricEigenspace(Flatten(), periods=360).fit(x.to(device), poses=turns[:-1])
    expected = CubicSpline(turns, torch.cat([x, x[:1]]), bc_type="periodic")(between)
    assert_close(model.manifold(between[:, None].to(device))[0].cpu(), torch.from_numpy(expected), atol=2e-4, rtol=0)


@pytest.mark.parametrize("scattered", [False, True])
def test_identity_angle_and_light_are_found_between_the_views(device, scattered):
    grid = torch.cartesian_prod(torch.tensor([3.0, 8]), torch.arange(0.0, 360, 20), torch.linspace(0, 1, 4))[5:]
    grid[:, 1] += torch.rand(len(grid)) * 15 * scattered
    model = Pipeline(Flatten(), ParametricEigenspace(PCA(6), periods=(360, None))).fit(views(*grid.T).to(device), grid)
    truth = torch.cartesian_prod(torch.tensor([3.0, 8]), torch.tensor([47.3, 181, 357]), torch.tensor([0.15, 0.9]))
    labels, poses, _ = model[-1].estimate(views(*truth.T).to(device))
    assert labels.tolist() == model.predict(views(*truth.T).to(device)).tolist() == truth[:, 0].tolist()
    assert ((poses.cpu() - truth[:, 1:]).abs().amax(0) < torch.tensor([0.3, 0.02])).all()


def test_the_nearest_point_is_that_of_an_exhaustive_search_also_at_a_bound(device):
    grid = torch.cartesian_prod(torch.zeros(1), torch.arange(0.0, 360, 30), torch.linspace(0, 1, 3)).double()
    model = ParametricEigenspace(Flatten(), periods=(360, None)).fit(views(*grid.T), poses=grid[:, 1:]).to(device)
    queries = views(torch.zeros(40), torch.rand(40) * 360, torch.linspace(-0.5, 1.5, 40)) + torch.randn(40, 6) / 9
    dense = torch.cartesian_prod(torch.arange(0.0, 360, 0.5), torch.linspace(0, 1, 51)).to(device)
    least = torch.cdist(queries.double().to(device), model.manifold(dense.double())[0]).amin(1)
    _, poses, scores = model.estimate(queries.to(device))
    assert (-scores[:, 0] - least).max() < 1e-5 < 2e-3 + (-scores[:, 0] - least).min()
    assert poses[:, 1].aminmax() == (0, 1)


def test_a_pose_is_differentiable(device):
    turns = torch.arange(0.0, 360, 30).double()
    model = ParametricEigenspace(Flatten(), periods=360).fit(views(torch.zeros(12), turns).to(device), poses=turns)
    wanted = torch.tensor([100.0]).double().requires_grad_()
    found = model.estimate(views(torch.zeros(1), wanted).to(device)).poses
    assert torch.autograd.grad(found.sum(), wanted)[0].item() == pytest.approx(1, abs=0.02)


def test_repeated_poses_are_averaged_and_one_view_is_a_point():
    x = torch.tensor([[0.0, 0], [2, 0], [1, 4], [9, 9]])
    model = ParametricEigenspace(Flatten(), periods=360).fit(x, torch.tensor([0, 0, 0, 1]), poses=[0, 360, 90, 40])
    assert_close(model.manifold(torch.zeros(1, 1))[:, 0], torch.tensor([[1.0, 0], [9, 9]]), atol=1e-4, rtol=0)
    assert model.estimate(x[3:]).labels.item() == 1


def test_smoothing_averages_out_noise():
    turns = torch.arange(0.0, 360, 3)
    clean = views(torch.zeros(120), turns)
    noisy = clean + torch.randn(120, 6) / 10
    fits = (ParametricEigenspace(Flatten(), periods=360, smoothing=each).fit(noisy, poses=turns) for each in (0, 10))
    rough, smooth = ((model.manifold(turns[:, None])[0] - clean).norm() for model in fits)
    assert smooth < 0.6 * rough


@pytest.mark.parametrize(
    ("poses", "message"),
    [
        (None, "needs poses"),
        ([1, 2], "a pose for each of 3"),
        ([1, 2, np.inf], "infinity"),
        (np.eye(3), "has 2 entries"),
        (np.ones((3, 20)), "at most 8 parameters, got 20"),
    ],
)
def test_mistakes_are_named(poses, message):
    with pytest.raises(ValueError, match=message):
        ParametricEigenspace(periods=(360, None)).fit(torch.eye(3), torch.zeros(3), poses=poses)


@pytest.mark.parametrize("period", [math.tau, None])
def test_poses_that_differ_by_rounding_are_one(device, period):
    turns = torch.arange(12.0) * math.tau / 12
    views = (torch.stack([turns.cos(), turns.sin()], 1).repeat(2, 1) + torch.randn(24, 2) / 50).to(device)
    rounded, exact = (
        ParametricEigenspace(PCA(2), periods=period).fit(views, poses=torch.cat([turns, again]))
        for again in (turns - math.tau if period else turns + 10 - 10, turns)
    )
    between = (turns[:-1, None] + 0.2).to(device)
    assert_close(rounded.manifold(between), exact.manifold(between), atol=1e-4, rtol=0)


def test_the_splines_of_many_objects_are_not_solved_all_at_once():
    x, views = torch.rand(6 * 700, 2), torch.arange(6 * 700)
    model = ParametricEigenspace(PCA(2))
    assert largest_tensor(lambda: model.fit(x, views // 700, poses=views % 700)) < 6 * 700 * 700
