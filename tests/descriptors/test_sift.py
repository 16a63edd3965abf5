import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from skimage import data
from torch.testing import assert_close

from torchfeat import DenseSIFT

CAMERA = torch.from_numpy(data.camera()[100:301, 150:380] / np.float32(255))[None, None]


def plain_sift(image, bin_size, step):
    """The module's docstring, one bin at a time."""
    dy, dx = np.gradient(image)
    position = np.arctan2(dy, dx) / (2 * np.pi) * 8
    votes = np.hypot(dx, dy) * np.maximum(0, 1 - np.abs((position - np.arange(8)[:, None, None] + 4) % 8 - 4))
    votes, near = np.pad(votes, ((0,), (bin_size,), (bin_size,)), "edge"), np.arange(1 - bin_size, bin_size)
    triangle = bin_size - np.abs(near)
    window = [np.exp(-((((i - 1.5) * bin_size + near) / (2 * bin_size)) ** 2) / 2).mean() for i in range(4)]
    tops, lefts = (range(0, size - 3 * bin_size, step) for size in image.shape)
    result = np.zeros((len(tops), len(lefts), 4, 4, 8))
    for y, x, i, j in np.ndindex(result.shape[:4]):
        around = votes[:, tops[y] + (i + 1) * bin_size + near][:, :, lefts[x] + (j + 1) * bin_size + near]
        result[y, x, i, j] = around @ triangle @ triangle * window[i] * window[j]
    return F.normalize(F.normalize(torch.from_numpy(result).flatten(2), dim=2).clamp(max=0.2), dim=2).movedim(2, 0)


@pytest.mark.parametrize(("bin_size", "step"), [(4, 8), (4, 4), (6, 5), (3, 1), (8, 2)])
def test_the_preset_matches_vlfeat(device, vlfeat, bin_size, step):
    ours = DenseSIFT.preset("vlfeat", bin_size=bin_size, step=step)(CAMERA.to(device))[0].movedim(0, -1).cpu()
    theirs = torch.from_numpy(vlfeat.dense_sift(CAMERA[0, 0].numpy(), bin_size, step))
    assert F.cosine_similarity(ours, theirs, -1).min() > 0.999
    assert_close(ours.norm(dim=-1), theirs.norm(dim=-1), atol=2e-3, rtol=0)


@given(st.integers(1, 5), st.integers(2, 9), st.integers(1, 12), st.integers(1, 12))
def test_any_geometry_matches_the_plain_version(device, bin_size, step, taller, wider):
    image = torch.rand(3 * bin_size + taller, 3 * bin_size + wider, dtype=torch.float64)
    result = DenseSIFT(bin_size, step, damping=0)(image[None, None].to(device))[0]
    assert_close(result.cpu(), plain_sift(image.numpy(), bin_size, step), atol=1e-5, rtol=0)


def test_a_mirrored_image_gives_mirrored_permuted_descriptors(device):
    image = CAMERA[..., :45, :53].to(device)
    bins, mirrored = (DenseSIFT()(each).unflatten(1, (4, 4, 8)) for each in (image, image.flip(3)))
    assert_close(mirrored, bins.flip(2, 5)[:, :, :, (4 - torch.arange(8)) % 8])


def test_scales_share_their_centres(device):
    image, sift = CAMERA.to(device), DenseSIFT([4, 8], 6, damping=0)
    scales = sift(image)
    assert (sift.offset, sift.stride) == (12, 6)
    assert_close(scales[:, :, 1], DenseSIFT(8, 6, damping=0)(image))
    assert_close(
        scales[:, :, 0], DenseSIFT(4, 6, damping=0)(image)[..., 1 : 1 + scales.shape[3], 1 : 1 + scales.shape[4]]
    )


def test_root_is_the_square_root_after_l1(device):
    plain, root = (
        DenseSIFT(root=root, damping=0)(torch.rand(1, 1, 40, 40, generator=torch.manual_seed(0)).to(device))
        for root in (False, True)
    )
    assert_close(root, F.normalize(plain, 1, 1).sqrt())


def test_damping_fades_faint_regions_whatever_the_exposure(device):
    image = torch.rand(1, 1, 64, 128, device=device)
    image[..., 64:] *= 0.002
    lengths = DenseSIFT()(image).norm(dim=1)
    assert lengths[..., :5].min() > 0.99
    assert lengths[..., -5:].max() < 0.02
    assert_close(DenseSIFT()(image / 16), DenseSIFT()(image), atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_flat_image_gives_the_zero_descriptor(device, dtype):
    assert not DenseSIFT(damping=0)(torch.full((1, 3, 30, 30), 0.3, dtype=dtype, device=device)).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DenseSIFT()(torch.rand(1, 1, 12, 40)), "at least 13 x 13"),
        (lambda: DenseSIFT()(torch.rand(1, 4, 20, 20)), "alpha"),
        (lambda: DenseSIFT(step=0), "step must be"),
        (lambda: DenseSIFT(bin_size=[]), "non-empty"),
        (lambda: DenseSIFT.preset("opencv"), "'vlfeat'"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
