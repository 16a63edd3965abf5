import cv2
import numpy as np
import pytest
import torch
from skimage import data
from torch.testing import assert_close

from tests.kernels import with_kernels
from torchfeat import BackProjection, Chromaticity, Histogram, Pipeline

PHOTO = torch.from_numpy(data.astronaut()[::4, ::4]).permute(2, 0, 1)[None]
SUIT = PHOTO[..., 80:100, 25:45]


def hard(bins=8):
    return Histogram(bins, kernel="hard")


def test_equals_opencv(device):
    suit, photo = (each[0].permute(1, 2, 0).contiguous().numpy() for each in (SUIT, PHOTO))
    table = cv2.calcHist([suit], [0, 1], None, [8, 8], [0, 256] * 2)
    expected = cv2.calcBackProject([np.float32(photo)], [0, 1], table / table.max(), [0, 256] * 2, 1)
    result = BackProjection(hard(), None).to(device).fit(SUIT[:, :2])(PHOTO[:, :2].to(device))
    assert_close(result[0, 0].cpu(), torch.from_numpy(expected))


def test_ratios_follow_their_formulas():
    values, labels = torch.tensor([[0.1], [0.1], [0.1], [0.5], [0.5], [0.9]]), torch.tensor([1, 1, 0, 1, 0, 0])
    queries = torch.tensor([[[0.1, 0.5, 0.5, 0.5, 0.9]]])
    assert_close(BackProjection(hard(3)).fit(values, labels)(queries)[0, 0], torch.tensor([2 / 3, 0.5, 0.5, 0.5, 0]))
    expected = torch.tensor([1, 5 / 9, 5 / 9, 5 / 9, 0])
    assert_close(BackProjection(hard(3), "image").fit(values, labels)(queries)[0, 0], expected)


@pytest.mark.parametrize("against", ["background", "image", None])
def test_finds_an_object_by_colour_in_dimmer_light(against):
    scene = torch.rand(1, 3, 60, 60) * torch.tensor([0.3, 1, 1])[:, None, None]
    scene[..., 10:30, 35:55] = SUIT / 255 * 0.4
    scores = Pipeline(Chromaticity(), BackProjection(against=against)).fit(SUIT)(scene)
    assert divmod(torch.nn.functional.avg_pool2d(scores, 20, 1).argmax().item(), 41) == (10, 35)


def test_masks_equal_labelled_pixels():
    mask = torch.rand(1, 128, 128) > 0.7
    by_pixel = BackProjection(Histogram(4)).fit(PHOTO[0].flatten(1).T, mask.flatten())
    assert_close(BackProjection(Histogram(4)).fit(PHOTO, mask).counts, by_pixel.counts)
    with pytest.raises(ValueError, match="no object"):
        BackProjection().fit(PHOTO, mask * 0)
    with pytest.raises(ValueError, match="channels of its training data"):
        by_pixel(PHOTO[:, :2])


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("kernel", "against"), [("hard", "background"), ("linear", None), ("linear", "image")])
def test_the_kernel_reads_what_torch_does(threads, kernel, against):
    histogram = Histogram([5, 3], (0.1, 0.9), kernel, outside="drop" if kernel == "hard" else "nearest")
    finder, images = BackProjection(histogram, against).fit(torch.rand(2, 2, 9, 9) ** 2), torch.rand(3, 2, 50, 70)
    images[0, 0, 3, 4] = 1 if against == "image" else torch.nan  # NaN has no bin in the image's own histogram.
    for x in (images, images[1:2], (images[1:] * 255).byte()):
        with with_kernels(threads):
            found = finder(x)
        torch.testing.assert_close(found, finder(x), equal_nan=True)
