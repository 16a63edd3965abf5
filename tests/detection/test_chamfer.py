import itertools
import math

import pytest
import torch
from skimage import draw
from torch.testing import assert_close

from torchfeat import ChamferMatcher, EdgeMap
from torchfeat.detection import stencils
from torchfeat.functional import chamfer

ARROW = torch.tensor([[-20.0, -6], [4, -6], [4, -16], [22, 0], [4, 16], [4, 6], [-20, 12]])


def outline(size, center, scale=1.0, degrees=0.0):
    """Draw the arrow, whose corners are (x, y), turned counter-clockwise on the screen."""
    turn = scale * complex(math.cos(math.radians(degrees)), -math.sin(math.radians(degrees)))
    x, y = (torch.view_as_real(torch.view_as_complex(ARROW) * turn) + torch.tensor(center)).T.numpy()
    edges = torch.zeros(size)
    edges[draw.polygon_perimeter(y, x)] = 1
    return edges


def clutter(size, lines):
    edges = torch.zeros(size)
    for y, x, down, right in (torch.rand(lines, 4) * torch.tensor([*size, 60, 60])).long().tolist():
        end = min(max(y + down - 30, 0), size[0] - 1), min(max(x + right - 30, 0), size[1] - 1)
        edges[draw.line(y, x, *end)] = 1
    return edges


@pytest.mark.parametrize("truncate", [None, 2.5])
def test_scores_equal_the_formula_at_every_position(device, truncate, monkeypatch):
    monkeypatch.setattr(stencils, "_SPECTRA", 1)
    template, edges = torch.rand(7, 10) < 0.2, torch.rand(2, 1, 19, 23) < 0.03
    scales, angles = (1, 1.7), (0, 90, -33)
    scores = ChamferMatcher(template, scales, angles, truncate=truncate).to(device)(edges.to(device)).cpu()
    y, x = (template.nonzero() - torch.tensor([3, 5])).double().T
    positions = torch.cartesian_prod(torch.arange(19), torch.arange(23))
    for pose, (scale, angle) in enumerate(itertools.product(scales, angles)):
        cos, sin = scale * math.cos(math.radians(angle)), scale * math.sin(math.radians(angle))
        points = positions[:, None] + torch.stack([y * cos - x * sin, x * cos + y * sin], 1).round()
        for image, mask in enumerate(edges):
            distances = torch.cdist(points, mask[0].nonzero().double()[None]).amin(2).clamp(max=truncate or math.inf)
            assert_close(scores[image, pose].flatten(), distances.mean(1).float(), atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize(("weight", "lines"), [(0, 60), (4, 250)])
def test_finds_a_moved_scaled_and_turned_shape_in_clutter(device, weight, lines):
    edges = outline((160, 200), (121, 70), 1.3, 50).maximum(clutter((160, 200), lines))
    edges[40:52, 125:150] = 0  # Hides the tip.
    options = {"truncate": 5, "orientation_weight": weight}
    matcher = ChamferMatcher(outline((41, 51), (25, 20)), [1, 1.3, 1.6], range(0, 360, 25), **options).to(device)
    (match,) = matcher.detect(edges[None, None].to(device), threshold=4, max_detections=1)
    assert_close(match["centers"].cpu(), torch.tensor([[121.0, 70]]), atol=1, rtol=0)
    assert (match["scales"].item(), match["angles"].item()) == (pytest.approx(1.3), 50)
    assert chamfer(matcher.points(match), outline((160, 200), (121, 70), 1.3, 50)[None, None].to(device)) < 1


@pytest.mark.parametrize("angle", [0, 30, 45, 90, 135])
def test_the_orientation_term_is_the_squared_sine_between_template_and_edge(device, angle):
    template, edges = torch.ones(1, 41), torch.eye(121).flip(0)[None, None].to(device)  # The edge rises at 45 degrees.
    plain, oriented = (ChamferMatcher(template, angles=angle, orientation_weight=w).to(device) for w in (0, 2))
    term = (oriented(edges) - plain(edges))[0, 0, 60, 60].item() / 2
    assert term == pytest.approx(math.sin(math.radians(angle - 45)) ** 2, abs=0.02)


def test_each_copy_is_one_match(device):
    edges = outline((90, 150), (40, 30)).maximum(outline((90, 150), (100, 60), degrees=180))
    matcher = ChamferMatcher(outline((41, 51), (25, 20))[None, None], angles=[0, 180]).to(device)
    (matches,) = matcher.detect(edges[None, None].to(device))
    found = torch.cat([matches["centers"], matches["angles"][:, None]], 1).tolist()
    assert sorted(found) == [[40, 30, 0], [100, 60, 180]]


@pytest.mark.parametrize("options", [{}, {"truncate": 1.5}, {"orientation_weight": 3, "truncate": 4}])
def test_an_empty_image_scores_worst_and_never_matches(device, options):
    edges = torch.zeros(2, 1, 20, 30, device=device)
    edges[1, 0, 5] = 1
    matcher = ChamferMatcher(torch.eye(5), **options).to(device)
    assert matcher(edges)[0].min() >= matcher(edges)[1].max() - 1e-4
    assert [len(each["scores"]) > 0 for each in matcher.detect(edges, threshold=100)] == [False, True]


def test_the_loss_pulls_points_onto_a_shape(device):
    edges = outline((70, 80), (40, 35))[None, None].to(device)
    points = edges[0, 0].nonzero().flip(1).float()[None]
    shift = torch.tensor([4.3, -3.2], device=device, requires_grad=True)
    for _ in range(40):
        shift = shift - 0.5 * torch.autograd.grad(chamfer(points + shift, edges), shift)[0]
    assert shift.abs().max() < 0.5
    outside = torch.tensor([[[-3.0, 0.0]]], device=device)
    assert chamfer(outside, torch.ones_like(edges)).item() == 3
    assert chamfer(outside, torch.ones_like(edges), truncate=2).item() == 2


def test_the_best_score_trains_the_image_through_soft_edges(device):
    image = torch.rand(1, 1, 24, 24, device=device).mul(0.3).requires_grad_()
    matcher, edges = ChamferMatcher(torch.eye(11)).to(device), EdgeMap(low=0.01, high=0.5, soft=True)
    optimizer, before = torch.optim.Adam([image], 0.02), matcher(edges(image)).amin().item()
    for _ in range(30):
        optimizer.zero_grad()
        matcher(edges(image)).amin().backward()
        optimizer.step()
    assert matcher(edges(image)).amin() < before / 3


def test_a_loaded_template_takes_effect():
    matcher, other, edges = ChamferMatcher(torch.eye(5)), ChamferMatcher(torch.ones(5, 5)), torch.eye(9)[None, None]
    matcher.load_state_dict(other.state_dict())
    assert matcher(edges).equal(other(edges))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.zeros(5, 5),), "no edge pixel"),
        ((torch.ones(3, 5, 5),), "one edge map"),
        ((torch.ones(5, 5), 1000), "may reach 1024 pixels"),
        ((torch.ones(5, 5), [1] * 101, range(100)), "scales times angles"),
    ],
)
def test_a_bad_template_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        ChamferMatcher(*arguments)
