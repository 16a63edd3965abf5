import cv2
import numpy as np
import pytest
import torch
from skimage import data
from torch.testing import assert_close

from torchfeat.descriptors.moments import Moments

KINDS = ["raw", "central", "normalized", "hu"]


def opencv(image, stage):
    moments = cv2.moments(image)
    return cv2.HuMoments(moments)[:, 0] if stage.kind == "hu" else [moments[name] for name in stage.names]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("image", [data.coins() / 255, 1.0 - data.horse(), np.zeros((4, 5)), -data.page() / 255.0])
def test_equals_opencv(device, kind, image):
    result = Moments(kind)(torch.tensor(image, device=device)[None, None])[0]
    np.testing.assert_allclose(result.cpu(), opencv(image, Moments(kind)), rtol=1e-7)


def test_hu_ignores_shift_scale_and_turn_and_tells_a_mirror():
    horse = torch.tensor(~data.horse()).float()[None, None]
    expected = Moments()(horse)
    moved = torch.nn.functional.pad(
        horse.repeat_interleave(2, 2).repeat_interleave(2, 3).rot90(1, (2, 3)), (70, 0, 9, 0)
    )
    assert_close(Moments()(moved), expected, atol=0, rtol=1e-4)
    assert_close(Moments()(horse.flip(3)), expected * torch.tensor([1, 1, 1, 1, 1, 1, -1]), atol=0, rtol=1e-5)


def test_a_small_shape_far_from_the_origin_keeps_its_precision():
    shape, wide = torch.rand(1, 1, 3, 4), torch.zeros(1, 1, 3, 200_000)
    wide[..., -4:] = shape
    assert_close(Moments("central")(wide), Moments("central")(shape))


def test_raw_moments_of_half_precision_do_not_overflow():
    assert Moments("raw")(torch.ones(1, 1, 300, 300, dtype=torch.float16))[0, 0] == 90_000


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("color", ["gray", "separate"])
def test_regions_are_described_as_their_masks_are(device, kind, color):
    labels, image = torch.randint(5, (9, 11), device=device), torch.rand(3, 9, 11, device=device, requires_grad=True)
    labels[labels == 2] = 0
    stage, masks = Moments(kind, color=color), labels == torch.arange(1, 5, device=device).view(4, 1, 1, 1)
    assert_close(stage.of_regions(labels), stage(masks.float()))
    result, expected = stage.of_regions(labels, image), stage(image * masks)
    assert_close(result, expected)
    assert_close(*(torch.autograd.grad(each.sum(), image)[0] for each in (result, expected)))
    assert stage.of_regions(labels * 0).shape == (0, stage.out_channels)


def test_bad_labels_are_refused():
    for labels in (torch.rand(3, 3), torch.full((3, 3), -1), torch.ones(1, 3, 3, dtype=torch.int64)):
        with pytest.raises(ValueError, match="whole numbers from 0"):
            Moments().of_regions(labels)
    with pytest.raises(ValueError, match=r"\(C, 3, 3\), got \(1, 3, 4\)"):
        Moments().of_regions(torch.ones(3, 3, dtype=torch.bool), torch.rand(1, 3, 4))
    with pytest.raises(ValueError, match="renumber"):
        Moments().of_regions(torch.tensor([[2_000_000_000]]))
