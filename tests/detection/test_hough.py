import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage import data, draw, transform
from torch.testing import assert_close

from tests.kernels import with_kernels
from torchfeat import ChamferMatcher, EdgeMap, HoughCircles, HoughLines, Pipeline
from torchfeat.detection import stencils


def edges_of(name, *options):
    image = torch.from_numpy(getattr(data, name)())
    return EdgeMap(*options)(image.view(*image.shape[:2], -1).permute(2, 0, 1)[None])


@given(height=st.integers(1, 30), width=st.integers(1, 30), bins=st.sampled_from([1, 6, 180]))
def test_line_votes_equal_scikit_images_on_every_path(height, width, bins):
    masks = torch.rand(2, 1, height, width) < 0.3
    thetas = np.linspace(-np.pi / 2, np.pi / 2, bins, endpoint=False)
    expected = torch.tensor(np.array([[transform.hough_line(mask[0].numpy(), thetas)[0]] for mask in masks])).float()
    assert HoughLines(bins)(masks).equal(expected)
    assert HoughLines(bins)(masks.float().requires_grad_()).equal(expected)
    with with_kernels(2):
        assert HoughLines(bins)(masks).equal(expected)


@pytest.mark.parametrize("threads", [1, 2])
def test_the_kernels_gradient_is_the_transpose_of_the_votes(threads):
    edges, other = torch.zeros(2, 1, 70, 90).double().requires_grad_(), torch.rand(2, 1, 70, 90).double()
    direction = torch.randn_like(HoughLines(12)(other))
    with with_kernels(threads):
        (gradient,) = torch.autograd.grad(HoughLines(12)(edges), edges, direction)
    assert_close((gradient * other).sum(), (direction * HoughLines(12)(other)).sum())


@pytest.mark.parametrize("name", ["camera", "brick", "text", "coins"])
def test_lines_are_scikit_images_peaks(device, name):
    edges = edges_of(name, 2)
    votes, thetas, rhos = transform.hough_line_peaks(*transform.hough_line(edges[0, 0].numpy()))
    (lines,) = HoughLines().detect(edges.to(device))
    assert len(votes) > 2
    assert (lines["scores"].tolist(), lines["rhos"].tolist()) == (votes.tolist(), rhos.tolist())
    assert_close(lines["thetas"].cpu(), torch.from_numpy(thetas).float())
    assert HoughLines().detect(edges, max_detections=2)[0]["rhos"].tolist() == rhos[:2].tolist()


def test_a_level_line_is_found_once_though_it_lies_at_both_ends_of_the_angles(device):
    edges = torch.zeros(1, 1, 60, 50, device=device)
    edges[..., 40, :] = 1
    (lines,) = HoughLines().detect(edges)
    assert lines["scores"].tolist() == [50]
    assert_close(lines["rhos"] / lines["thetas"].sin(), torch.tensor([40.0], device=device), atol=1, rtol=0)


def test_circle_votes_equal_scikit_images(device, monkeypatch):
    mask, radii = torch.rand(47, 58) < 0.1, [*range(1, 45), 70, 99]
    expected = torch.from_numpy(transform.hough_circle(mask.numpy(), radii)).float()
    monkeypatch.setattr(stencils, "_SPECTRA", 500_000)
    assert_close(HoughCircles(radii)(mask[None, None].to(device))[0].cpu(), expected, atol=1e-6, rtol=0)


def test_finds_the_coins_that_scikit_image_finds(device, monkeypatch):
    edges, radii = edges_of("coins", 3), range(16, 34)
    monkeypatch.setattr(stencils, "_SPECTRA", 500_000)
    (circles,) = HoughCircles(radii).detect(edges.to(device))
    votes = transform.hough_circle(edges[0, 0].numpy(), radii)
    scores, *places = transform.hough_circle_peaks(votes, radii, 16, 16, threshold=0.35)
    found = torch.cat([circles["centers"], circles["radii"][:, None]], 1).long().tolist()
    assert sorted(found) == sorted(np.stack(places, 1).tolist())
    assert_close(circles["scores"].cpu(), torch.from_numpy(scores.copy()).float())
    rows = circles["centers"][:, 1].sort().values.view(4, 6)  # The coins lie in four rows of six.
    assert (rows.amax(1) - rows.amin(1)).max() < 20


def test_a_pipeline_detects_a_circle_that_crosses_the_border(device):
    image = torch.zeros(2, 1, 80, 90, device=device)
    image[1, 0][draw.disk((10, 60), 21.5, shape=(80, 90))] = 1
    nothing, circles = Pipeline(EdgeMap(), HoughCircles()).detect(image, max_detections=1)
    assert nothing["centers"].shape == (0, 2)
    assert_close(circles["centers"].cpu(), torch.tensor([[60.0, 10]]), atol=1, rtol=0)
    assert math.isclose(circles["radii"].item(), 21.5, abs_tol=1)


def test_a_photograph_in_place_of_its_edges_is_refused():
    with pytest.raises(ValueError, match="put EdgeMap before the detector"):
        HoughCircles([2, 3, 4]).detect(torch.from_numpy(data.camera())[None, None])


@pytest.mark.parametrize(
    "stage",
    [HoughLines(), HoughLines(threshold=0), HoughCircles(threshold=0), ChamferMatcher(torch.eye(5), threshold=1e6)],
    ids=repr,
)
def test_an_image_with_no_edges_gives_nothing(device, stage):
    edges = torch.zeros(2, 1, 30, 40, device=device)
    assert [{len(value) for value in each.values()} for each in stage.to(device).detect(edges)] == [{0}, {0}]
    assert stage.detect(edges[:0]) == []
    with pytest.raises(ValueError, match="put EdgeMap before it"):
        stage.detect(edges.expand(-1, 3, -1, -1))
