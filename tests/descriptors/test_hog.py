import math

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from skimage import data, feature
from sklearn.svm import LinearSVC
from torch.testing import assert_close

import torchfeat
from torchfeat import HOG, SVM, HOGCells, Pipeline

PHOTOGRAPHS = {"camera": data.camera(), "astronaut": data.astronaut(), "coffee": data.coffee(), "page": data.page()}
photographs = st.sampled_from(list(PHOTOGRAPHS))
sides, corners = st.integers(40, 110), st.integers(0, 80)


def crop(name, top, height, width):
    return PHOTOGRAPHS[name][top : top + height, 2 * top : 2 * top + width].copy()


def batch(image, device="cpu"):
    return torch.from_numpy(np.atleast_3d(image)).permute(2, 0, 1)[None].to(device)


def ramp(degrees, device, size=24):
    y, x = torch.meshgrid(*[torch.arange(size, dtype=torch.float64, device=device)] * 2, indexing="ij")
    return (x * math.cos(math.radians(degrees)) + y * math.sin(math.radians(degrees)))[None, None] / 100


@given(
    *(photographs, corners, sides, sides),
    st.sampled_from([(8, 8), (5, 7), (12, 6)]),
    st.sampled_from([(3, 3), (2, 2), (1, 3)]),
    st.sampled_from([9, 8, 4, 12]),
    st.sampled_from(["L2-Hys", "L2", "L1", "L1-sqrt"]),
)
def test_the_skimage_preset(device, name, top, height, width, cell, block, bins, norm):
    image = crop(name, top, height, width)
    hog = HOG.preset("skimage", cell_size=cell, block_size=block, bins=bins, norm=norm.lower())
    expected = feature.hog(image, bins, cell, block, norm, channel_axis=-1 if image.ndim == 3 else None)
    assert_close(hog.flatten(hog(batch(image, device)))[0].cpu(), torch.from_numpy(expected).float(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["camera", "page"])
def test_the_skimage_preset_with_square_roots(device, name):
    result = HOG.preset("skimage", intensity="sqrt", vector=True)(batch(PHOTOGRAPHS[name][:250], device))[0].cpu()
    assert np.abs(result.numpy() - feature.hog(PHOTOGRAPHS[name][:250], transform_sqrt=True)).max() < 1e-5


@given(photographs, corners, sides, sides, st.sampled_from([(8, 2, 8), (8, 2, 4), (4, 3, 4)]), st.booleans())
def test_the_opencv_preset(device, name, top, height, width, geometry, signed):
    image, (cell, block, stride) = crop(name, top, height, width), geometry
    window = [size - (size - cell * block) % stride for size in (width, height)]
    peer = cv2.HOGDescriptor(window, [cell * block] * 2, [stride] * 2, [cell] * 2, 9, 1, -1, 0, 0.2, True, 64, signed)
    hog = HOG.preset("opencv", cell_size=cell, block_size=block, step=stride, signed=signed, vector=True)
    assert np.abs(hog(batch(image, device))[0].cpu().numpy() - peer.compute(image, (512, 512)).ravel()).max() < 1e-3


@given(photographs, corners, sides, sides, st.sampled_from([8, 4, 5]))
def test_the_felzenszwalb_preset(device, vlfeat, name, top, height, width, cell):
    image = batch(crop(name, top, height, width)) / 255
    result = HOG.preset("felzenszwalb", cell_size=cell)(image.to(device))[0].cpu()
    assert_close(result, torch.from_numpy(vlfeat.felzenszwalb_hog(image[0].numpy(), cell)))


def test_the_maskfeat_preset(device):
    image = batch(crop("astronaut", 60, 64, 80)).double()
    sobel = torch.tensor([1.0, 2, 1]).outer(torch.tensor([1.0, 0, -1])).double()
    gx, gy = F.conv2d(
        F.pad(image, (1, 1, 1, 1), "reflect").transpose(0, 1), torch.stack([sobel, sobel.T])[:, None]
    ).unbind(1)
    votes = F.one_hot((gx.atan2(gy) / math.pi * 9).floor().long() % 9, 9).movedim(-1, 1) * gx.hypot(gy)[:, None]
    expected = F.normalize(F.avg_pool2d(votes, 8), dim=1).float()
    assert_close(HOG.preset("maskfeat")(image.byte().to(device)).view(3, 9, 8, 10).cpu(), expected)


def test_a_classifier_trained_on_skimage_moves_over(device, tmp_path):
    images = np.stack([crop(name, top, 48, 40) for name in ("astronaut", "coffee") for top in range(0, 200, 10)])
    vectors = [feature.hog(image, channel_axis=-1) for image in images]
    peer = LinearSVC().fit(vectors[::2], np.arange(20) // 10)
    model = Pipeline(HOG.preset("skimage", vector=True), SVM.from_weights(peer.coef_, peer.intercept_, peer.classes_))
    torchfeat.save(model, tmp_path / "model.safetensors")
    scores = torchfeat.load(tmp_path / "model.safetensors", device)(torch.from_numpy(images).movedim(3, 1).to(device))
    assert_close(scores[:, 1].cpu(), torch.from_numpy(peer.decision_function(vectors)).float())


def test_a_mirrored_image_gives_a_mirrored_permuted_map(device):
    image = torch.rand(1, 3, 32, 40, device=device)
    blocks, mirrored = (HOG()(each).unflatten(1, (2, 2, 9)) for each in (image, image.flip(3)))
    assert_close(mirrored, blocks.flip(2, 3, 5))


def test_votes_wrap_round_the_circle(device):
    shares = F.normalize(HOGCells()(ramp(178, device))[0, :, 1, 1], 1, 0)
    assert_close(shares.float().cpu(), torch.tensor([0.4, 0, 0, 0, 0, 0, 0, 0, 0.6]))


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("centered", [False, True])
@given(st.integers(0, 359), st.integers(2, 13))
def test_a_ramp_fills_the_bin_of_its_angle_with_its_whole_mass(device, signed, centered, degrees, bins):
    position = (degrees + 0.01) / (360 if signed else 180) * bins + 0.5 * centered
    for interpolate in (False, True):
        cells = HOGCells(bins=bins, signed=signed, centered=centered, interpolate_angle=interpolate)
        histogram = cells(ramp(degrees + 0.01, device))[0, :, 1, 1]
        assert histogram.argmax() == int(position) % bins
        assert histogram.sum().item() == pytest.approx(64 * 0.02)


def test_overlapping_cells_are_the_cells_of_shifted_images(device):
    image = torch.rand(1, 1, 40, 40, device=device)
    overlapping, shifted = HOGCells(8, 4)(image), HOGCells(8)(image[..., 4:, 4:])
    assert_close(overlapping[..., 3::2, 3::2], shifted[..., 1:, 1:])


def test_colour_options(device):
    image = torch.rand(2, 3, 24, 24, device=device)
    assert_close(HOG(color="separate")(image), torch.cat([HOG()(channel) for channel in image.split(1, 1)], 1))
    luma = (image * image.new_tensor([0.299, 0.587, 0.114])[:, None, None]).sum(1, keepdim=True)
    assert_close(HOG(color="gray")(image), HOG()(luma))


def test_log_intensity_and_blur(device):
    from scipy.ndimage import gaussian_filter

    image = torch.rand(1, 1, 24, 24, dtype=torch.float64)
    expected = gaussian_filter((image + 1 / 255).log().numpy(), (0, 0, 1, 1), mode="nearest", truncate=3)
    assert_close(HOGCells(intensity="log", blur=1)(image.to(device)).cpu(), HOGCells()(torch.from_numpy(expected)))


def test_a_dim_image_gives_nearly_the_same_descriptor(device):
    image = batch(crop("camera", 80, 64, 64), device) / 255
    assert F.cosine_similarity(HOG()(image / 16), HOG()(image)).min() > 0.99


@pytest.mark.parametrize("preset", [None, *HOG.presets])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_flat_image_gives_zeros(device, preset, dtype):
    hog = HOG.preset(preset) if preset else HOG()
    assert not hog(torch.full((1, 3, 30, 30), 0.3, dtype=dtype, device=device)).any()


def test_the_smallest_images():
    assert HOG(vector=True)(torch.rand(1, 1, 17, 23)).shape == (1, 36)
    with pytest.raises(ValueError, match="at least 16 x 16"):
        HOG()(torch.rand(1, 1, 8, 8))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"bins": 10**9}, "from 2 to 180"), ({"block_size": 99}, "block_size"), ({"norm": "felzenszwalb"}, "signed bins")],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        HOG(**options)
