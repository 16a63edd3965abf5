import cv2
import numpy as np
import pytest
import torch
from benchmarks.applications import error_of, opencv_kmeans
from skimage import data, measure
from torch.testing import assert_close

from torchfeat.applications import PixelFeatures, segment_binary, segment_kmeans
from torchfeat.data.samples import sample_photograph


def agreement(labels, truth):
    share = (labels.cpu() == truth).float().mean().item()
    return max(share, 1 - share)


@pytest.mark.parametrize("clusters", [2, 4])
def test_the_error_is_that_of_opencv_at_convergence(device, clusters):
    features = PixelFeatures()(sample_photograph("chelsea.png")[None].to(device))
    rows, (ours,) = features[0].flatten(1).T.contiguous().cpu().numpy(), segment_kmeans(features, clusters)
    assert error_of(rows, *(each.cpu().numpy() for each in ours)) < 1.01 * error_of(
        rows, *opencv_kmeans(rows, clusters, 30)
    )
    assert (ours.centers[:, 0].diff() > 0).all()


def test_each_cue_parts_what_only_it_can(device):
    right = (torch.arange(256) >= 128).expand(128, 256)
    colors = torch.where(right, *torch.tensor([[0.7, 0.4, 0.4], [0.4, 0.4, 0.7]])[..., None, None])
    colors = colors + 0.05 * torch.randn(128, 256)
    brick, grass = (sample_photograph(name, "gray")[:, :128, :256] for name in ("brick.png", "grass.png"))
    textures = torch.where(right, *((each - each.mean()) / each.std() * 0.1 + 0.5 for each in (brick, grass)))
    for image, cue in ((colors, "color"), (textures, "texture"), (textures, "position")):
        image = image[None].to(device)
        by_cue, by_intensity = (PixelFeatures(**{"intensity": 0, "color": 0, name: 1}) for name in (cue, "intensity"))
        assert agreement(segment_kmeans(by_cue.to(device)(image), 2)[0].labels, right) > 0.95
        assert agreement(segment_kmeans(by_intensity(image), 2)[0].labels, right) < 0.65


def test_kmeans_takes_bytes_flat_images_and_batches():
    images = torch.randint(256, (2, 3, 12, 10), dtype=torch.uint8)
    images[0] = 7
    flat, varied = segment_kmeans(images, 3)
    assert len(flat.labels.unique()) == 1
    assert_close(varied, segment_kmeans(images[1:] / 255, 3)[0])
    assert segment_kmeans(images[:0]) == []
    with pytest.raises(ValueError, match="n_clusters must be a whole number from 1 to 120"):
        segment_kmeans(images, 121)
    with pytest.raises(ValueError, match="all 0"):
        PixelFeatures(0, 0)


def test_regions_are_those_of_opencv_and_scikit_image(device):
    coins = data.coins()
    labels = measure.label(cv2.threshold(coins, 0, 1, cv2.THRESH_OTSU)[1])
    (regions,) = segment_binary(torch.tensor(coins, device=device)[None, None], "bright")
    assert np.array_equal(regions.labels.cpu(), labels)
    for index, region in enumerate(measure.regionprops(labels)):
        top, left, bottom, right = region.bbox
        assert (regions.areas[index], regions.boxes[index].tolist()) == (region.area, [left, top, right, bottom])
        assert regions.centroids[index].tolist() == pytest.approx(region.centroid[::-1])
        hu = cv2.HuMoments(cv2.moments(region.image.astype(float)))[:, 0]
        assert regions.hu[index].tolist() == pytest.approx(hu, rel=1e-4, abs=1e-15)


@pytest.mark.parametrize("invert", [False, True])
def test_flattening_frees_the_coins_from_the_bright_corner(device, invert):
    coins = torch.tensor(255 - data.coins() if invert else data.coins(), device=device)[None, None]
    (regions,), (plain,) = (segment_binary(coins, flatten=flatten, min_area=100) for flatten in (True, False))
    assert len(regions.areas) == regions.labels.max() == 24
    assert regions.areas.max() < 3500 < plain.areas.max()


def test_a_long_region_stays_whole_and_has_its_angle():
    image = torch.zeros(1, 3, 400, 400)
    image[..., range(5, 395), range(5, 395)] = 1
    (regions,) = segment_binary(image)
    assert regions.areas.tolist() == [390]
    assert_close(regions.angles, torch.tensor([torch.pi / 4]))


@pytest.mark.parametrize("objects", ["auto", "bright", "dark"])
@pytest.mark.parametrize("size", [(1, 1), (5, 6)])
def test_a_flat_image_has_no_regions(objects, size):
    (regions,) = segment_binary(torch.full((1, 1, *size), 0.4), objects, flatten=True)
    assert not regions.labels.any()
    assert [each.shape for each in regions[1:]] == [(0,), (0, 2), (0, 4), (0,), (0, 7)]


@pytest.mark.parametrize("segment", [segment_binary, segment_kmeans])
def test_one_bad_pixel_is_refused(segment):
    image = torch.rand(1, 1, 200, 200)
    image[0, 0, 3, 3] = torch.nan
    with pytest.raises(ValueError, match="NaN or infinity"):
        segment(image)


def test_flattening_finds_print_in_a_shadow():
    print_ = torch.zeros(60, 200, dtype=torch.bool)
    print_[10:50].view(4, 10, 20, 10)[:, 2:6, :, 3:7] = True
    page = torch.where(print_, 0.4, 1.0) * torch.linspace(0.35, 1, 200)
    (flattened,), (plain,) = (segment_binary(page[None, None], "dark", flatten=each) for each in (True, False))
    assert (flattened.labels > 0).equal(print_)
    assert not (plain.labels > 0).equal(print_)
