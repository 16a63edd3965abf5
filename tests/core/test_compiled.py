"""Each fused function, compiled for real, against its plain form."""

import zipfile

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import torchfeat
from torchfeat import HOG, DenseSIFT, EdgeMap, GaussianDerivatives, Histogram, HOGCells
from torchfeat.core.fusion import cpu
from torchfeat.descriptors.block_norms import felzenszwalb_features
from torchfeat.detection.resampling import Octaves
from torchfeat.distances.search import squared_distances_to
from torchfeat.functional import pairwise

pytestmark = pytest.mark.slow


def three_nearest(a, b):
    return squared_distances_to(a, b, torch.arange(3 * len(a), device=a.device).view(-1, 3) % len(b))


PAIRS = [[(9, 40), (31, 40)], [(1, 1), (1, 1)], [(70, 7), (2, 7)]]
FUSED = {
    "sift": (DenseSIFT(), [[(3, 1, 61, 90)], [(1, 1, 13, 13)], [(1, 1, 200, 14)]]),
    "hog": (HOG(), [[(3, 1, 61, 90)], [(1, 1, 24, 16)], [(1, 1, 200, 23)]]),
    "felzenszwalb": (lambda x: felzenszwalb_features(x, epsilon=0.01, clip=0.2), [[(2, 4, 9, 13)], [(1, 4, 1, 1)]]),
    "resampling": (lambda x: Octaves(x).view((9, 21), (-3, 1), (1.3, 2.5)), [[(2, 1, 30, 41)], [(1, 1, 1, 2)]]),
    "derivatives": (GaussianDerivatives(["magnitude", "dxy"], 0.5), [[(3, 1, 61, 90)], [(1, 1, 1, 3)]]),
    "soft_edges": (EdgeMap(0.5, 0.1, 2.0, soft=True), [[(3, 1, 21, 40)], [(1, 1, 1, 3)]]),
    "gaussian_votes": (Histogram(5, kernel="gaussian"), [[(3, 2, 90)], [(1, 1, 2)]]),
    "l1": (lambda a, b: pairwise(a, b, "l1"), PAIRS),
    "distances_to": (three_nearest, PAIRS),
}


@pytest.mark.parametrize(("function", "inputs"), FUSED.values(), ids=FUSED)
def test_values_and_gradients_agree_at_any_size(device, function, inputs, caplog):
    for shapes in inputs:
        tensors = [torch.rand(shape, device=device, requires_grad=True) for shape in shapes]
        expected = function(*tensors)
        direction = torch.randn_like(expected)
        with torchfeat.fusion("on"):
            result = function(*tensors)
        assert_close(result, expected, atol=1e-5, rtol=1e-5)
        gradients = (torch.autograd.grad(each, tensors, direction) for each in (result, expected))
        for got, wanted in zip(*gradients, strict=True):
            assert (got - wanted).norm() <= 1e-5 * wanted.norm()
    assert not [record for record in caplog.records if record.name == "torchfeat" and record.levelname == "WARNING"]
    assert np.float32(1e-40) * np.float32(0.5) > 0, "the compiled code made the process flush small numbers to zero"


def test_padded_gradients_are_computed_once(tmp_path, monkeypatch):
    """Repeated under masks, they would make 7 MB of source, which runs far slower than the plain function."""
    monkeypatch.setenv("TORCHFEAT_CACHE", str(tmp_path))
    stage, images = HOGCells(6, bins=5), torch.rand(2, 1, 31, 40)
    with torchfeat.fusion("on"):
        result = stage(images)
    assert_close(result, stage(images), atol=1e-5, rtol=1e-5)
    (library,) = tmp_path.glob(f"*/{cpu.LIBRARY}")
    sources = [each.file_size for each in zipfile.ZipFile(library).infolist() if each.filename.endswith(".cpp")]
    assert 0 < sum(sources) < 1e6
