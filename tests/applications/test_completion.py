import itertools

import pytest
import torch
from torch.testing import assert_close

from torchfeat import Resize
from torchfeat.applications import complete_scene, describe_scenes, poisson
from torchfeat.applications.seams import cheapest_region
from torchfeat.data import read_image, read_images
from torchfeat.data.samples import sample_photograph


def photograph(name, size, color="rgb"):
    return Resize(size)(sample_photograph(name, color)[None])[0]


def box(size, rows, columns):
    mask = torch.zeros(size, dtype=torch.bool)
    mask[slice(*rows), slice(*columns)] = True
    return mask


@pytest.fixture(scope="module")
def scenes():
    """Grey and colour, bytes and floats, of several sizes."""
    rocket = (photograph("rocket.jpg", (50, 90)) * 255).byte()
    return [rocket, photograph("brick.png", (70, 40), "gray"), photograph("coffee.png", (60, 90))]


@pytest.mark.parametrize("size", [(9, 12), (1, 14), (13, 2)])
def test_the_blend_solves_poissons_equation(device, size):
    (target, source), region = torch.rand(2, 2, *size, dtype=torch.float64), torch.rand(size) < 0.7
    places = torch.cartesian_prod(*map(torch.arange, size)).double()
    neighbors, inside = (torch.cdist(places, places, 1) == 1).double(), region.flatten()
    laplacian = neighbors.sum(1).diag() - neighbors
    system = torch.where(inside[:, None], laplacian, torch.eye(len(places)))
    expected = torch.linalg.solve(system, torch.where(inside, source.flatten(1) @ laplacian, target.flatten(1)).T)
    result = poisson.blend(target.to(device), source.to(device), region.to(device))
    assert_close(result.cpu().flatten(1), expected.T, atol=1e-4, rtol=0)


def test_a_large_membrane_takes_few_steps(monkeypatch):
    monkeypatch.setattr(poisson, "_MOST_STEPS", 25)
    y, x = torch.meshgrid(torch.linspace(-1, 1, 401), torch.linspace(-1, 1, 401), indexing="ij")
    saddle = (x * x - y * y + x / 2)[None]
    assert_close(poisson.membrane(saddle, x.hypot(y) < 0.97), saddle, atol=1e-3, rtol=0)


def test_the_seam_is_the_cheapest_of_all():
    costs, inside, outside = torch.rand(3, 5) + 0.1, box((3, 5), (0, 3), (0, 1)), box((3, 5), (0, 3), (4, 5))
    costs[:, 2:4] /= 3

    def outline(region):
        down = (costs[1:] + costs[:-1])[region[1:] != region[:-1]]
        return down.sum() + (costs[:, 1:] + costs[:, :-1])[region[:, 1:] != region[:, :-1]].sum()

    every = (
        inside.masked_scatter(~inside & ~outside, torch.tensor(bits))
        for bits in itertools.product([False, True], repeat=9)
    )
    assert outline(cheapest_region(costs, inside, outside)) == min(map(outline, every))


@pytest.mark.parametrize("size", [(120, 180), (400, 600)])
def test_a_moved_mirrored_and_darker_view_restores_the_hole(device, scenes, size):
    image = photograph("chelsea.png", size).to(device)
    hole = box(size, (size[0] // 3, size[0] * 2 // 3), (size[1] // 3, size[1] // 2)).to(device)
    view = image[:, size[0] // 10 :, size[1] // 10 :].flip(2) - 0.05
    results = complete_scene(image * ~hole, hole, [*(each.to(device) for each in scenes), view], 2)
    errors = (results.images - image)[:, :, hole].abs().mean((1, 2))
    assert results.sources[0] == 3
    assert errors[0] < 0.02 < errors[1]
    assert results.costs[0] < results.costs[1]


@pytest.mark.parametrize("color", ["gray", "rgb"])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.float16, torch.float64])
def test_only_the_region_changes_and_the_hole_has_no_say(scenes, color, dtype):
    pixels = photograph("astronaut.png", (48, 64), color)
    pixels = pixels if dtype.is_floating_point else pixels * torch.iinfo(dtype).max
    hole = box((48, 64), (0, 12), (50, 64)) | box((48, 64), (20, 30), (10, 25))
    image, other = pixels.to(dtype), pixels.masked_fill(hole, torch.nan if dtype.is_floating_point else 0).to(dtype)
    descriptors = describe_scenes(scenes)
    results, again = (complete_scene(each, hole[None], scenes, 9, descriptors=descriptors) for each in (image, other))
    assert_close(results, again, atol=0, rtol=0)
    assert (results.images.shape, results.images.dtype) == ((3, *image.shape), dtype)
    for result, region in zip(results.images.double(), results.regions, strict=True):
        assert region[hole].all()
        assert region.sum() < 3 * hole.sum()
        assert result[:, ~region].equal(image.double()[:, ~region])


@pytest.mark.parametrize("kept", [((0, 1), (0, 1)), ((0, 40), (0, 1))])
def test_a_hole_may_leave_very_little(scenes, kept):
    image, hole = torch.rand(3, 40, 30), ~box((40, 30), *kept)
    result = complete_scene(image, hole, scenes, 1).images[0]
    assert result.isfinite().all()
    assert result[:, ~hole].equal(image[:, ~hole])


def test_bad_input_is_named(scenes):
    image, hole = torch.rand(3, 20, 30), box((20, 30), (5, 9), (5, 9))
    for arguments, message in [
        ((image, hole.T, scenes), r"image's size, 20 x 30, got shape \(30, 20\)"),
        ((image, hole | True, scenes), "covers the whole image"),
        ((image, hole & False, scenes), "covers none of the image"),
        ((torch.rand(1, 600, 9), ~box((600, 9), (0, 1), (0, 1)), scenes), "leaves too little"),
        ((image[None], hole, scenes), r"as \(C, H, W\)"),
        ((image / 0, hole, scenes), "NaN or infinity outside the hole"),
        ((image, hole, []), "collection is empty"),
        ((image, hole, [image, image * torch.nan]), "image 1 of the collection"),
        ((image, hole, [torch.rand(4, 9, 9)]), "grey or RGB"),
    ]:
        with pytest.raises(ValueError, match=message):
            complete_scene(*arguments)
    with pytest.raises(ValueError, match="descriptors of 3 scenes, got 1"):
        complete_scene(image, hole, scenes, descriptors=describe_scenes(scenes[:1]))


@pytest.mark.slow
def test_scene15_fills_holes_from_scenes_of_the_same_kind(data_sets):
    root = data_sets / "scene15"
    files = read_images(root / "train")[::3]
    collection = [file.read("gray") for file in files]
    descriptors, alike = describe_scenes(collection), 0
    for kind in ("coast", "forest", "highway", "insidecity", "mountain", "street", "suburb", "tallbuilding"):
        image = read_image(min((root / "test" / kind).iterdir()), "gray")
        hole = box(image.shape[1:], (110, 190), (60, 170))
        results = complete_scene(image, hole, collection, 1, candidates=10, descriptors=descriptors)
        assert results.images[0][:, ~results.regions[0]].equal(image[:, ~results.regions[0]])
        alike += files[results.sources[0]].name.startswith(kind)
    assert alike >= 4  # Chance gives 0.5.
