import math

import kornia
import pytest
import skimage.data
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from torchfeat import VLAD, BagOfWords, KeypointPatches, KeypointSIFT, KMeans, Normalize, Pipeline, SpatialPyramid
from torchfeat._runtime import splitting
from torchfeat.descriptors import patch_sift, scale_space


@pytest.fixture
def photograph(device):
    """Its sides are 2^k + 1, so that every octave of a turned copy has the same pixels."""
    return torch.from_numpy(skimage.data.camera()[60:318:2, 150:408:2] / 255).float()[None, None].to(device)


@given(st.floats(30, 50), st.floats(30, 50), st.floats(2.4, 7), st.sampled_from([-1, 1]))
def test_a_blob_is_found_at_its_place_and_size(device, x, y, sigma, sign):
    squares = (torch.arange(96) - x).square() + (torch.arange(80)[:, None] - y).square()
    image = (0.5 + sign * 0.5 * torch.exp(-squares / (2 * sigma**2)))[None, None].to(device)
    stage = KeypointPatches(1, upright=True).to(device)
    found = stage.detect(image)
    assert (found.x.item(), found.y.item()) == pytest.approx((x, y), abs=0.2)
    assert found.sigma.item() == pytest.approx(sigma, rel=0.1)
    assert stage(image).positions.flatten().tolist() == pytest.approx([(x + 0.5) / 96, (y + 0.5) / 80], abs=0.003)


def test_the_corners_of_a_rectangle_are_found(device):
    image = F.pad(torch.ones(1, 1, 40, 50, device=device), (20, 20, 20, 20))
    found = KeypointSIFT(12, "corners", octaves=1).to(device).detect(image)
    corners = torch.cartesian_prod(torch.tensor([19.5, 69.5]), torch.tensor([19.5, 59.5])).to(device)
    distances, which = torch.cdist(torch.stack([found.x[0], found.y[0]], 1), corners).min(1)
    assert (distances < 2 * found.sigma[0]).all()
    assert which.bincount().tolist() == [3, 3, 3, 3]


def test_the_blob_response_is_kornias(photograph):
    (octave,) = scale_space.octaves_of(photograph, 1)
    ours = scale_space._responses(octave, "blobs")[0, 3, 5:-5, 5:-5]
    theirs = kornia.feature.hessian_response(octave[:, 3:4].cpu())[0, 0, 5:-5, 5:-5]
    assert F.cosine_similarity(ours.flatten().cpu(), theirs.flatten(), 0) > 0.99  # Its derivatives are smoothed.
    blurred = kornia.filters.gaussian_blur2d(photograph.cpu(), 31, (math.sqrt(3.2**2 - 0.25),) * 2, "replicate")
    assert_close(octave[:, 3:4].cpu(), blurred, atol=1e-3, rtol=0)


@pytest.mark.parametrize("stage", [KeypointSIFT, KeypointPatches])
@pytest.mark.parametrize("detector", ["blobs", "corners"])
def test_a_turned_and_dimmed_image_gives_the_same_descriptors(photograph, stage, detector):
    stage = stage(30, detector).to(photograph.device)
    upright, turned = stage(photograph), stage(photograph.rot90(1, (2, 3)) / 16 + 0.1)
    assert upright.weights.all()
    assert_close(turned.positions[:, 0], upright.positions[:, 1], atol=1e-4, rtol=0)
    assert_close(turned.positions[:, 1], 1 - upright.positions[:, 0], atol=1e-4, rtol=0)
    assert F.cosine_similarity(turned.values, upright.values).min() > 0.999


def test_the_strongest_come_first_and_padding_is_zero(photograph):
    few, many = (KeypointSIFT(count).to(photograph.device) for count in (10, 400))
    points, responses = many(photograph), many.detect(photograph).response
    assert (responses.diff() <= 0).all()
    assert 50 < points.weights.sum() == (responses > 0).sum() < 400
    assert_close(points.values.norm(dim=1), points.weights)
    assert_close(points.values[..., :10], few(photograph).values)


def test_an_image_without_keypoints_gives_a_zero_vector(photograph):
    images = torch.cat([photograph, photograph * 0 + 0.3, photograph * torch.nan])
    model = Pipeline(KeypointSIFT(50), BagOfWords(VLAD(KMeans(4)), SpatialPyramid(), "words"), Normalize("power"))
    vectors = model.to(images.device).fit(images[:2])(images)
    assert vectors.norm(dim=1).tolist() == pytest.approx([1, 0, math.nan], nan_ok=True)


def test_the_smallest_image_and_more_keypoints_than_pixels():
    assert KeypointPatches(2000, size=2, upright=True)(torch.rand(1, 3, 16, 16)).values.shape == (1, 4, 2000)
    with pytest.raises(ValueError, match="at least 16 x 16"):
        KeypointSIFT()(torch.rand(1, 1, 15, 40))


@pytest.mark.skipif(kornia.feature.SIFTDescriptor(20).bin_ksize != 9, reason="this kornia has another window")
def test_directions_and_descriptors_are_kornias(photograph):
    patches = photograph[0, 0].unfold(0, 20, 9).unfold(1, 20, 9).flatten(0, 1).double()
    theirs = kornia.feature.PatchDominantGradientOrientation(20).double()(255 * patches[:, None].cpu())
    assert_close((patch_sift.dominant_direction(patches).cpu() + theirs).cos(), torch.ones_like(theirs))
    for root in (False, True):
        expected = kornia.feature.SIFTDescriptor(20, rootsift=root).double()(255 * patches[:, None].cpu())
        assert_close(patch_sift.describe(patches, root).cpu(), expected, atol=1e-3 if root else 1e-5, rtol=0)


@pytest.mark.parametrize("detector", ["blobs", "corners"])
def test_bands_and_runs_find_the_same_keypoints(photograph, detector, monkeypatch):
    stage, tall = KeypointSIFT(40, detector), torch.cat([photograph, photograph.mT / 2], 2).cpu()
    monkeypatch.setattr(scale_space, "_RUN", 10**6)
    expected = stage(tall)
    monkeypatch.undo()
    monkeypatch.setattr(splitting, "_FLOATS_PER_CORE", 1)
    monkeypatch.setattr(splitting, "_ROWS_PER_SHARED_ROW", 1)
    assert_close(stage(tall), expected, atol=1e-3, rtol=0)
