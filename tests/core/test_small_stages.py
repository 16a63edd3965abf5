import numpy as np
import pytest
import torch
from PIL import Image
from sklearn import preprocessing
from torch.testing import assert_close

import torchfeat
from torchfeat import Normalize, Resize


@pytest.mark.parametrize(
    ("method", "peer"),
    [
        ("l1", lambda x: preprocessing.normalize(x, "l1")),
        ("l2", preprocessing.normalize),
        ("power", lambda x: preprocessing.normalize(np.sign(x) * np.sqrt(np.abs(x)))),
        ("standardize", preprocessing.scale),
    ],
)
def test_normalize_matches_scikit_learn(device, method, peer):
    x = torch.randn(20, 5, dtype=torch.float64, device=device)
    x[3], x[:, 2] = 0, 0
    assert_close(Normalize(method).fit(x)(x).cpu(), torch.from_numpy(peer(x.cpu().numpy())))


def test_a_variance_beyond_half_precision_survives_half(device):
    x = torch.randn(1000, 2, device=device) * 70_000**0.5
    assert_close(Normalize("standardize").fit(x).half()(x.half()).float().std(), x.new_ones(()), atol=0.01, rtol=0)


@pytest.mark.parametrize("size", [(7, 12), (50, 41)])
def test_resize_matches_pillow(device, size):
    image = torch.rand(30, 33)
    expected = np.array(Image.fromarray(image.numpy()).resize(size[::-1], Image.Resampling.BILINEAR))
    assert_close(Resize(size)(image[None, None].to(device))[0, 0].cpu(), torch.from_numpy(expected))


def test_a_newcomers_mistakes_get_their_remedy():
    channels_last = torch.rand(1, 30, 40, 3)
    with pytest.raises(ValueError, match=r"permute\(0, 3, 1, 2\)"):
        torchfeat.HOG()(channels_last)
    with pytest.raises(ValueError, match=r"30 channels is too large; if images are not \(B, C, H, W\)"):
        torchfeat.Histogram(kernel="hard")(channels_last)
    with pytest.raises(ValueError, match="did you mean 'rbf'"):
        torchfeat.SVM("rbg")
    with pytest.raises(TypeError, match="wrap it in a DataLoader"):
        torchfeat.KMeans(2).fit(torch.utils.data.TensorDataset(channels_last))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("size", [(1, 1), (37, 500), (100, 33)])
def test_a_large_photograph_shrinks_as_in_torch(layout, size):
    images = torch.randint(256, (2, 3, 301, 203), dtype=torch.uint8).contiguous(memory_format=layout)
    expected = torch.nn.functional.interpolate(images.double() / 255, size, mode="bilinear", antialias=True)
    torch.testing.assert_close(torchfeat.Resize(size).double()(images), expected, atol=1e-12, rtol=0)
